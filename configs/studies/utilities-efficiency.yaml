description: The time that Shapley takes on each utility with no cache.
paper: Table 3
design: timing
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {partition: label}
variants:
  - {name: test-score, method: shapley}
  - {name: data-quantity, method: shapley, utility: data-quantity}
  - {name: cosine-gradient, method: shapley, utility: cosine-gradient}
  - {name: robust-volume, method: shapley, utility: robust-volume}
