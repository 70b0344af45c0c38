"""What makes a payment defensible: flags, other schemes, seals and recomputation."""
