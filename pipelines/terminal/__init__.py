"""Parsing options and printing results. Only the commands import this package."""
