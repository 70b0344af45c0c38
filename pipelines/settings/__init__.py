"""What the user set, by flags, in a config file or from Python."""
