"""Fitting and scoring coalitions' stepwise models, on pooled rows or through live sites."""
