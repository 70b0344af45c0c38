"""Estimators: from a game to each client's contribution."""
