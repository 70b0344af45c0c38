"""Clients that look like free riders or harmful, and the evidence for it."""
