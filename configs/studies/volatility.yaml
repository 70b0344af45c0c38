description: Reward shares under eight strategies, at full size, for a GPU.
design: volatility
datasets: [mnist, fashion-mnist, cifar10, cifar100]
seeds: 5
settings:
  method: multi-round
  partition: quantity
  rounds: 10
vary:
  alpha: [1, 10, 100]
  local_epochs: [2, 5, 10]
options: {runs: 3}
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
