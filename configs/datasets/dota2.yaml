description: Heroes picked in Dota 2 matches; which team won?
alpha: {quantity: 0.4, label: 0.8}
# The training settings of Chen et al. (2024).
defaults: {lr: 0.001, rounds: 5, hidden: 4, batch_size: 128}
