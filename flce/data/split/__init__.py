"""Choices of rows: samples, hold-outs, folds, partitions among clients, fractions and shards."""
