"""The joint model as a result keeps it: what it takes, how it predicts, and its files."""
