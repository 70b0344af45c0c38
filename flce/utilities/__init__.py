"""Utilities that need no test set."""
