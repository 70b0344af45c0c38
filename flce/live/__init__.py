"""Live federations: real retraining while every client's rows stay where they are."""
