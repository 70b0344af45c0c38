description: Removal curves of Shapley on four utilities.
paper: Figure 5
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
vary:
  partition: [quantity, label]
variants:
  - {name: test-score, method: shapley}
  - {name: data-quantity, method: shapley, utility: data-quantity}
  - {name: cosine-gradient, method: shapley, utility: cosine-gradient}
  - {name: robust-volume, method: shapley, utility: robust-volume}
  - random
