"""Several methods on one shared game."""
