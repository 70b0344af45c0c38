description: The utilities that the paper does not test, when two clients flip 80% of their labels.
design: removal
datasets: [tictactoe, adult]
conventions: paper
seeds: 10
settings: {weighting: rows, max_rows: 5000, attack: flip-labels, attackers: 2, attack_ratio: 0.8}
vary:
  partition: [quantity, label]
variants:
  - {name: test-score, method: shapley}
  - {name: information-gain, method: shapley, utility: information-gain}
  - {name: label-information-gain, method: shapley, utility: label-information-gain}
  - {name: self-reported, method: individual, utility: self-reported}
  - random
