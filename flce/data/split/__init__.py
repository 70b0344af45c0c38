"""Choices of rows: hold-outs, folds, partitions among clients, halves and shards."""
