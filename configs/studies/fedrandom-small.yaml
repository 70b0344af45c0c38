description: FedRandom against fixed strategies, on a few images, for two cores.
design: fedrandom
datasets: [mnist, fashion-mnist, cifar10]
seeds: 1
settings:
  method: multi-round
  partition: quantity
  rounds: 4
  max_rows: 500
  batch_size: 16
  lr: 0.002
  strategy: fedrandom
  strategy_options:
    pool: {fedavg: {}, fedavgm: {momentum: 0}, fedadagrad: {}, fedadam: {}, fedyogi: {}}  # Flower's defaults
vary:
  alpha: [1, 10, 100]
  local_epochs: [2]
options: {test_rows: 200}
