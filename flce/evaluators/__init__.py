"""Evaluators turn coalitions into their models' scores, and the cache keeps those."""
