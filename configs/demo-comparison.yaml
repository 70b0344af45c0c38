# What `make demo` compares: a few methods of each kind, under flce's own conventions and not the paper's.
dataset: tictactoe
partition: label
empty: constant
checkpoint: last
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
