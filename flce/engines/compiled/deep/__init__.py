"""Kernels for networks of several layers. They take one model at a time, with its units in the lanes."""
