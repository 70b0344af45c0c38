description: Removal curves of the schemes that sample, with 14 clients.
paper: Figure 1
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 3
settings: {clients: 14}
vary:
  partition: [quantity, label]
variants: [structured-shapley, mc-least-core, surrogate-shapley, surrogate-least-core, individual, leave-one-out, random]
