"""Scores that clients compute themselves under secure aggregation."""
