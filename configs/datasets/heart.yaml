description: Patients of four hospitals, each a client; is there heart disease?
clients: null
defaults: {lr: 0.003, rounds: 20, hidden: 16, batch_size: 16}
