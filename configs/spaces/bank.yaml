lr: {low: 0.0001, high: 0.03, log: true}
hidden: {low: 4, high: 64, log: true}
batch_size: {low: 32, high: 512, log: true}
rounds: {low: 5, high: 40}
local_epochs: {low: 1, high: 3}
