description: Removal curves of the utilities that the paper describes and does not test.
design: removal
datasets: [tictactoe, adult]
conventions: paper
seeds: 5
# Clients hold the test rows, so that they have something to report on.
settings: {weighting: rows, max_rows: 5000}
vary:
  partition: [quantity, label]
variants:
  - {name: test-score, method: shapley}
  - {name: information-gain, method: shapley, utility: information-gain}
  - {name: label-information-gain, method: shapley, utility: label-information-gain}
  - {name: self-reported, method: individual, utility: self-reported}
  - random
