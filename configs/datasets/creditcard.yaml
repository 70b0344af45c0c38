description: Card transactions; is it fraud?
alpha: {quantity: 0.3, label: 0.6}
# The training settings of Chen et al. (2024).
defaults: {lr: 0.01, rounds: 3, hidden: 4, batch_size: 256}
