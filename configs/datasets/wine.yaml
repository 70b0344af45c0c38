description: Chemistry of Portuguese wines; what quality did tasters give?
defaults: {lr: 0.005, rounds: 20, hidden: 16, batch_size: 32}
