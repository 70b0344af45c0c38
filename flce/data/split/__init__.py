"""Choices of rows: samples, hold-outs, folds, partitions among clients, halves and shards."""
