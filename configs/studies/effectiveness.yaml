description: Removal curves of the schemes, with 8 clients.
paper: Figure 1
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
vary:
  partition: [quantity, label]
variants: [shapley, least-core, structured-shapley, mc-least-core, surrogate-shapley, surrogate-least-core, individual, leave-one-out, random]
