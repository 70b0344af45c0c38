"""The report's terms, for a reader who does not train models."""

import re

from flce.scoring.metrics.catalogue import all_metrics

TERMS = {
    "Client": "A member of the consortium that trained the shared model on its own data.",
    "Federation": "All the clients together. In federated training, each keeps its data to itself.",
    "Model": "The program that the clients trained together to make predictions.",
    "Rows": "Records of data, such as one patient or one payment each.",
    "Test set": "Rows with known answers that no model was trained on. Models are scored on them.",
    "Score": "How well a model predicts; higher is better. The settings call it the utility.",
    "Contribution": "The part of the score that is credited to a client. Harmful data makes it negative.",
    "Shapley value": "A standard share of credit: what a client adds, on average over all orders of joining.",
    "Gain": "How much better all clients together score than none.",
    "Pot": "The money that is divided among the clients. A point of the pot is 1% of it.",
    "Share": "A client’s part of the pot.",
    "Payout": "The amount that is to be paid to a client now.",
    "Range": (
        "The small figures under a number, which are its 95% interval. Ranges made in this way hold the true "
        "figure about 19 times in 20. A margin is the distance from a figure to the end of its range."
    ),
    "Coalition": "A group of clients. Contributions come from comparing different groups’ models.",
    "Seed": "The number that fixes the chance in a training. A repeat trains again with another seed.",
    "Fold": "One of several equal parts of the data, each of which serves as the test set in turn.",
    "Class": "One of the answers, or labels, that the model chooses between, such as ill or healthy.",
    "Round": "One step of training: each client improves the model, and a server combines the results.",
    "Update": "The change to the model that a client sends in one round.",
    "Strategy": "The server’s rule for combining the clients’ updates.",
    "Recording": "The saved updates of a training that has already taken place.",
    "Flag": "A sign that a client’s data or updates are not what they should be. It is no proof.",
    "Free rider": "A client that seems to take part without doing real work.",
    "Withheld": "Earned by the figures, but held back since the client was flagged or not examined.",
    "Fingerprint": "A code that is computed from all the figures, and changes if any of them is altered.",
}

SCORES = {
    **{name: metric.meaning for name, metric in all_metrics().items()},
    "data-quantity": "the number of rows that it was trained on, whatever their quality",
    "cgsv": "how well its members’ updates agreed with the others’, with no test of its predictions",
    "wasserstein": "how closely its rows and labels resemble those of the test set or of all clients",
    "volume": "how varied its rows are, with no test of its predictions",
    "robust-volume": "how varied its rows are, counting near copies less, with no test of its predictions",
    "cosine-gradient": "how closely its updates point the same way as those of all clients together",
    "levelled-cosine": "how much of the common steps its updates supplied, with every update at one length",
    "parameter-distance": "how close it comes to the model of all clients together",
    "verfedsv": "how far its members’ steps lowered the model’s error on the rows that it was trained on",
    "information-gain": "how much its rows reduce the uncertainty about the model",
    "label-information-gain": "how much its rows and their labels reduce the uncertainty about the model",
    "self-reported": "the scores that its members report for their own models on their own rows, added up",
}
"""What a model is scored by."""


def describe_score(utility: str) -> str:
    if utility == "given":
        return "The score of each group of clients was given in a table."
    return f"A model is scored by {utility}: {SCORES.get(utility, 'a measure that the consortium chose')}."


def terms_in(text: str) -> dict[str, str]:
    """Return the terms that a text uses, and those that their own explanations use."""
    text = " ".join([text, *(meaning for term, meaning in TERMS.items() if _is_used(term, text))])
    return {term: meaning for term, meaning in TERMS.items() if _is_used(term, text)}


def _is_used(term: str, text: str) -> bool:
    stem = term.removesuffix("s").replace(" ", r"\s+")
    return bool(re.search(rf"\b{stem}(s|es|ged)?\b", text, re.IGNORECASE))
