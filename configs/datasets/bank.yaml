description: A bank's marketing calls; was a deposit opened?
alpha: {quantity: 0.35, label: 0.8}
# The training settings of Chen et al. (2024).
defaults: {lr: 0.001, rounds: 20, hidden: 8, batch_size: 64}
