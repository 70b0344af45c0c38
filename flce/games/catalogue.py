"""The utilities that need no test set, by name.

A utility is a function that returns a `Game`. Its first parameter is named `federation` if it reads the
clients' rows, or `history` if it reads the grand coalition's training. Its keyword-only parameters, which
have defaults, are the options that users can set.
"""

# Imported only when wanted, which keeps `flce --help` quick.
UTILITIES: dict[str, str] = {
    "data-quantity": "flce.games.quantity:data_quantity",
    "volume": "flce.games.volume:volume",
    "robust-volume": "flce.games.volume:robust_volume",
    "cosine-gradient": "flce.games.cosine:cosine_gradient",
    "levelled-cosine": "flce.games.levelled_cosine:levelled_cosine",
    "parameter-distance": "flce.games.distance:parameter_distance",
    "information-gain": "flce.games.information:information_gain",
    "label-information-gain": "flce.games.information:label_information_gain",
    "self-reported": "flce.games.local_scores:self_reported",
    "cgsv": "flce.games.reputation:cgsv",
    "wasserstein": "flce.games.wasserstein:wasserstein",
    "verfedsv": "flce.games.verfedsv:verfedsv",
}
