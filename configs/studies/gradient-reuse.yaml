description: Removal curves of the methods that train only once.
paper: Figure 9
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
vary:
  partition: [quantity, label]
variants:
  - shapley
  - structured-shapley
  - multi-round
  - {name: multi-round shares, method: multi-round, method_options: {combine: shares}}  # As in the paper.
  - gtg-shapley
  - one-round
  - random
