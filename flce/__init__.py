"""What each client's data was worth to a federated model."""
