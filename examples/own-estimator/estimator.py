"""A researcher's own estimator: one function, with nothing to register."""

import numpy as np

import flce


@flce.method(
    description="an estimate of the Shapley value, from orders of joining and their reverses",
    scheme="shapley",
    linear=True,
)
def mirrored_orders(game, budget, rng):
    """Average what each client adds along random orders of joining, each paired with its reverse."""
    n = game.n_clients
    # An order has n - 1 coalitions of its own, and all orders share the grand coalition.
    pairs = (budget - 1) // (2 * max(n - 1, 1))
    if pairs < 1:
        raise flce.InputError(f"mirrored_orders needs a budget of at least {2 * n - 1}.")
    places = np.array([rng.permutation(n) for _ in range(pairs)])  # Each client's place in each order.
    places = np.concatenate([places, n - 1 - places])
    prefixes = places[:, None, :] < np.arange(n + 1)[:, None]  # (orders, n + 1, clients)
    # One call, so that all the coalitions train together.
    utilities = game(prefixes.reshape(-1, n)).reshape(len(places), n + 1)
    gains = np.diff(utilities, axis=1)
    return np.take_along_axis(gains, places, axis=1).mean(axis=0)
