description: "Ten kinds of clothing, 28 × 28 (H. Xiao, K. Rasul, R. Vollgraf; MIT)"
clients: 5
alpha: {quantity: 1.0, label: 0.8}
defaults: {model: cnn, lr: 0.001, rounds: 10, batch_size: 64}
