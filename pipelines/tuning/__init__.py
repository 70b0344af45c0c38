"""The search for training settings, with Optuna."""
