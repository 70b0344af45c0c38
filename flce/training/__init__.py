"""Federated training of many coalitions at once."""
