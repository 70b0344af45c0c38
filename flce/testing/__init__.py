"""Checks that the author of a method can run on it, with the solved games that they use."""
