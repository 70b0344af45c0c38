"""The federation that flags or a config file name: users' files or a built-in data set, with any attack."""
