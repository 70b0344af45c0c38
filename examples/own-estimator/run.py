"""Compare the estimator with built-in ones on the same game, and log the comparison to MLflow."""

from estimator import mirrored_orders

import flce

federation = flce.load_dataset("tictactoe", clients=6, partition="label")
comparison = flce.compare(
    federation,
    [mirrored_orders, "tmc-shapley", "surrogate-shapley", "shapley"],
    budget=24,
    rounds=10,
    seeds=2,
)
print(comparison)
print("Start `flce ui`, and open", flce.track(comparison, experiment="own-estimator").link)
