description: FedRandom against fixed strategies, at full size, for a GPU.
design: fedrandom
datasets: [mnist, fashion-mnist, cifar10, cifar100]
seeds: 5
settings:
  method: multi-round
  partition: quantity
  rounds: 10
  strategy: fedrandom
  strategy_options:
    pool: {fedavg: {}, fedavgm: {momentum: 0}, fedadagrad: {}, fedadam: {}, fedyogi: {}}  # Flower's defaults
vary:
  alpha: [1, 10, 100]
  local_epochs: [2, 5, 10]
