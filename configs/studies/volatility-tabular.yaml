description: Reward shares under eight strategies, on tables, for two cores.
design: volatility
datasets: [tictactoe, adult]
conventions: paper
seeds: 3
settings:
  method: multi-round
  partition: quantity
  clients: 5
  rounds: 10
vary:
  alpha: [1, 10, 100]
  local_epochs: [2, 5, 10]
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
