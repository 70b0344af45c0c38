lr: {low: 0.001, high: 0.1, log: true}
hidden: {low: 2, high: 32, log: true}
batch_size: {low: 128, high: 2048, log: true}
rounds: {low: 2, high: 10}
local_epochs: {low: 1, high: 3}
