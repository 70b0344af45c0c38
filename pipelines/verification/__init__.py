"""Checking a saved result against its record, its MLflow run and its data."""
