"""Studies: grids of valuations that are declared in YAML, run cell by cell, and drawn."""
