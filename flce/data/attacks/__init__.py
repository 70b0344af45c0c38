"""Simulated attacks, which change a client's rows or mark how it will cheat."""
