description: Removal curves and errors of the Shapley samplers.
paper: Figure 8
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
vary:
  partition: [quantity, label]
variants:
  - shapley
  - tmc-shapley
  - structured-shapley
  - guided-shapley
  - surrogate-shapley
  # The paper truncates these two, at a tolerance that it does not state.
  - {name: tmc truncated, method: tmc-shapley, method_options: {truncation: 0.01}}
  - {name: guided truncated, method: guided-shapley, method_options: {truncation: 0.01}}
  - random
