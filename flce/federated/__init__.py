"""The federated loop: clients, their selection, and the scoring of models."""
