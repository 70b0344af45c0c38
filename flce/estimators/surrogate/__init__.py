"""Estimators that learn the utility from a few coalitions, and value what they learnt."""
