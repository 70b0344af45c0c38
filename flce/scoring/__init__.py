"""From models' outputs on test rows to their scores."""
