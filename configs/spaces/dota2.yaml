lr: {low: 0.0001, high: 0.03, log: true}
hidden: {low: 2, high: 32, log: true}
batch_size: {low: 64, high: 1024, log: true}
rounds: {low: 2, high: 15}
local_epochs: {low: 1, high: 3}
