"""Vertical federations, whose clients hold different columns of the same people."""
