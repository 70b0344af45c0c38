"""Turning the checkpoints of a finished run into a recording."""
