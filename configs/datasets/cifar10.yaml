description: "Colour photographs in 10 classes, 32 × 32 (A. Krizhevsky, V. Nair, G. Hinton)"
clients: 3
alpha: {quantity: 1.0, label: 0.8}
defaults: {model: cnn, lr: 0.001, rounds: 20, batch_size: 64}
