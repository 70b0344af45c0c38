"""A module per command. It declares the options, calls a pipeline and prints the result.

Pipelines are imported inside the functions, which keeps `--help` quick.
"""
