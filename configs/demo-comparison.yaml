# A comparison of a few methods of each kind: flce compare --config configs/demo-comparison.yaml
dataset: tictactoe
partition: label
methods:
  - shapley
  - surrogate-shapley
  - structured-shapley
  - tmc-shapley
  - subsampled-shapley
  - ipss
  - banzhaf
  - least-core
  - individual
  - leave-one-out
  - multi-round
  - one-round
