"""What the user set, by options, in a config file or from Python."""
