"""Clients that look like free riders, harmful or cheats, and the evidence for it."""
