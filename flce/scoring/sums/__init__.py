"""The sums over sets of test rows that metrics are made of."""
