# Any data that has no space of its own. A range is widened to hold the first trial's value.
lr: {low: 0.0001, high: 0.1, log: true}
hidden: {low: 4, high: 64, log: true}
batch_size: {low: 8, high: 256, log: true}
rounds: {low: 5, high: 50}
local_epochs: {low: 1, high: 3}
