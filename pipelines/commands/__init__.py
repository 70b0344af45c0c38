"""A module per command: its flags, and the call that does the work."""
