"""Fitting each coalition's model in one piece, as scikit-learn does."""
