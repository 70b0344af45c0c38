description: The four utilities, when two clients flip 80% of their labels.
paper: Figure 6
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {attack: flip-labels, attackers: 2, attack_ratio: 0.8}
vary:
  partition: [quantity, label]
variants:
  - {name: test-score, method: shapley}
  - {name: data-quantity, method: shapley, utility: data-quantity}
  - {name: cosine-gradient, method: shapley, utility: cosine-gradient}
  - {name: robust-volume, method: shapley, utility: robust-volume}
  - random
