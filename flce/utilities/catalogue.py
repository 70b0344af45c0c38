"""The utilities that need no test set, by name.

A utility is a function that returns a `Game`. Its first parameter is named `federation` if it reads the
clients' rows, `columns` if it reads a vertical federation, or `history` if it reads the grand coalition's
training. Its keyword-only parameters, which have defaults, are the options that users can set.
"""

# Imported only when wanted, which keeps `flce --help` quick.
UTILITIES: dict[str, str] = {
    "data-quantity": "flce.utilities.quantity:data_quantity",
    "volume": "flce.utilities.volume:volume",
    "robust-volume": "flce.utilities.volume:robust_volume",
    "cosine-gradient": "flce.utilities.cosine:cosine_gradient",
    "levelled-cosine": "flce.utilities.cosine:levelled_cosine",
    "parameter-distance": "flce.utilities.distance:parameter_distance",
    "information-gain": "flce.utilities.information:information_gain",
    "label-information-gain": "flce.utilities.information:label_information_gain",
    "self-reported": "flce.utilities.local_scores:self_reported",
    "cgsv": "flce.utilities.reputation:cgsv",
    "wasserstein": "flce.utilities.wasserstein:wasserstein",
    "verfedsv": "flce.extensions.vertical.verfedsv:verfedsv",
}
