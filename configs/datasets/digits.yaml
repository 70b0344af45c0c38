description: Handwritten digits of 8 by 8 pixels; which digit?
defaults: {lr: 0.01, rounds: 20, hidden: 32, batch_size: 32}
