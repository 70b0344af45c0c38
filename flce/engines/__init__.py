"""Engines: local training and scoring, for many coalitions at once."""
