"""The Lightning modules that clients train."""
