description: Final Tic-Tac-Toe boards; has x won?
alpha: {quantity: 0.65, label: 0.8}
# The training settings of Chen et al. (2024).
defaults: {lr: 0.008, rounds: 80, hidden: 16, batch_size: 16}
