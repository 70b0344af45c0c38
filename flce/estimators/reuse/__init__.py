"""Gradient reuse: contributions from the rounds of one training, with no retraining."""
