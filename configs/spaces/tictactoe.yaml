lr: {low: 0.001, high: 0.1, log: true}
hidden: {low: 4, high: 64, log: true}
batch_size: {low: 8, high: 64, log: true}
rounds: {low: 20, high: 100}
local_epochs: {low: 1, high: 3}
