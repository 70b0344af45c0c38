"""From models' outputs on test rows to their scores.

Outputs are summed over sets of rows (`sums`), and a metric is a formula of those sums (`metrics`). So the
sums can come from one place or from many (`sites`). `test_sets` joins these steps for the rest of flce.
"""
