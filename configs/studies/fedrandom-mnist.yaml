description: FedRandom against fixed strategies at three server steps, on MNIST, for two cores.
design: fedrandom
datasets: [mnist]
seeds: 1
settings:
  method: multi-round
  partition: quantity
  max_rows: 20000
  model: mlp
  hidden: 32
  lr: 0.004
  batch_size: 64
  rounds: 10
  local_epochs: 2
  strategy: fedrandom
vary:
  alpha: [1, 10, 100]
variants:
  # Flower's defaults: a step of 0.1 for FedAdagrad and FedAdam, and of 0.01 for FedYogi.
  - name: default steps
    strategy_options:
      pool: {fedavg: {}, fedavgm: {momentum: 0}, fedadagrad: {}, fedadam: {}, fedyogi: {}}
  - name: step 0.03
    strategy_options:
      pool:
        fedavg: {}
        fedavgm: {momentum: 0}
        fedadagrad: {server_lr: 0.03}
        fedadam: {server_lr: 0.03}
        fedyogi: {server_lr: 0.03}
  - name: step 0.01
    strategy_options:
      pool:
        fedavg: {}
        fedavgm: {momentum: 0}
        fedadagrad: {server_lr: 0.01}
        fedadam: {server_lr: 0.01}
        fedyogi: {server_lr: 0.01}
