description: US census records; is the income above 50,000 dollars?
alpha: {quantity: 0.365, label: 0.8}
# The training settings of Chen et al. (2024).
defaults: {lr: 0.001, rounds: 25, hidden: 24, batch_size: 64}
