"""A Flower app for the four heart-disease hospitals."""
