description: Removal curves and errors of the Shapley samplers.
paper: Figure 8
design: removal
datasets: [tictactoe, adult, bank, dota2]
seeds: 10
vary:
  partition: [quantity, label]
variants: [shapley, tmc-shapley, structured-shapley, guided-shapley, random]
