description: Reward shares under eight strategies, on a few images, for two cores.
design: volatility
datasets: [mnist, fashion-mnist, cifar10]
seeds: 1
settings:
  method: multi-round
  partition: quantity
  rounds: 4
  max_rows: 500
  batch_size: 16
  lr: 0.002
vary:
  alpha: [1, 10, 100]
  local_epochs: [2, 5]
options: {test_rows: 200}
# Flower's defaults, as in the talk: FedAvgM has no momentum, and so differs from FedAvg in nothing.
variants:
  - {strategy: fedavg}
  - {name: fedavgm, strategy: fedavgm, strategy_options: {momentum: 0}}
  - {strategy: fedadagrad}
  - {strategy: fedadam}
  - {strategy: fedyogi}
  - {strategy: fedmedian}
  - {strategy: fedtrimmedavg}
  - {strategy: krum}
