description: What invented rows and flipped labels earn under each utility.
paper: Figure 7
design: attack
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {attack_ratio: 0.3}
vary:
  partition: [quantity, label]
  attack: [random-data, flip-labels]
variants:
  - {name: test-score, method: shapley}
  - {name: data-quantity, method: shapley, utility: data-quantity}
  - {name: cosine-gradient, method: shapley, utility: cosine-gradient}
  - {name: robust-volume, method: shapley, utility: robust-volume}
