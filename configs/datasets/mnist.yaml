description: "Handwritten digits, 28 × 28 (Y. LeCun, C. Cortes, C. Burges; CC BY-SA 3.0)"
clients: 5
alpha: {quantity: 1.0, label: 0.8}
defaults: {model: cnn, lr: 0.001, rounds: 5, batch_size: 64}
