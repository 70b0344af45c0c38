description: FedRandom against fixed strategies, on tables, for two cores.
design: fedrandom
datasets: [tictactoe, adult]
conventions: paper
seeds: 3
settings:
  method: multi-round
  partition: quantity
  clients: 5
  rounds: 10
  strategy: fedrandom
  strategy_options:
    pool: {fedavg: {}, fedavgm: {momentum: 0}, fedadagrad: {}, fedadam: {}, fedyogi: {}}  # Flower's defaults
vary:
  alpha: [1, 10, 100]
  local_epochs: [2, 5, 10]
