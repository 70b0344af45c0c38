"""From settings to the thing to value."""
