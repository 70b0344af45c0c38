"""From tables and images to a federation of encoded clients."""
