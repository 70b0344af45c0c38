description: Why reward shares move, by replay and by retraining, on MNIST, for two cores.
design: causes
datasets: [mnist]
seeds: 1
settings:
  method: multi-round
  method_options: {combine: linear}
  partition: quantity
  max_rows: 20000
  model: mlp
  hidden: 32
  lr: 0.004
  batch_size: 64
  rounds: 10
  local_epochs: 2
vary:
  alpha: [1, 10, 100]
# Flower's defaults, as in the talk. FedAvgM is left out: without momentum it is FedAvg.
variants:
  - {strategy: fedavg}
  - {strategy: fedadagrad}
  - {strategy: fedadam}
  - {strategy: fedyogi}
  - {strategy: fedmedian}
  - {strategy: fedtrimmedavg}
  - {strategy: krum}
