description: Why reward shares move, by replay and by retraining, on tables, for two cores.
design: causes
datasets: [tictactoe, adult]
conventions: paper
seeds: 1
settings:
  method: multi-round
  method_options: {combine: linear}
  partition: quantity
  clients: 5
  rounds: 10
  local_epochs: 2
  # As in a replay, the last model counts, and only what was gained is shared.
  checkpoint: last
  empty: constant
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
