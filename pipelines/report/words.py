"""Methods, schemes and intervals, in words for a reader who does not train models."""

from flce.core.valuation import Valuation

_SHAPLEY = (
    "what a client adds to the score, on average over the orders in which the clients could have joined"
)
_CORE = "the split that leaves any group of clients the least reason to break away"
_ROUND = "the Shapley value of a client’s update in each round of one training, combined over the rounds"

METHODS = {
    "shapley": f"the Shapley value: {_SHAPLEY}",
    "banzhaf": "the Banzhaf value: what a client adds to the score, on average over all groups of the others",
    "least-core": f"the least core: {_CORE}",
    "nucleolus": f"the nucleolus: {_CORE}, then the next group, and so on",
    "leave-one-out": "what the score would lose if that client alone were left out",
    "individual": "what a client’s data gains on its own",
    "random": "drawn at random. This is a baseline for experiments, and no basis for a payment",
    "one-round": f"an estimate, from the updates of one training, of the Shapley value: {_SHAPLEY}",
    "multi-round": _ROUND,
    "gtg-shapley": f"an estimate of {_ROUND}",
    **dict.fromkeys(("mc-least-core", "surrogate-least-core"), f"an estimate of the least core: {_CORE}"),
    **dict.fromkeys(
        (f"{kind}-shapley" for kind in ("tmc", "structured", "guided", "subsampled", "surrogate")),
        f"an estimate of the Shapley value: {_SHAPLEY}",
    ),
}

SCHEMES = {
    "shapley": ("Shapley", "what a client adds, on average over all orders of joining"),
    "banzhaf": ("Banzhaf", "what it adds, on average over all groups of the others"),
    "least-core": ("Least core", _CORE),
    "leave-one-out": ("Left out", "what the score loses without it"),
    "individual": ("Alone", "what its data gains on its own"),
    "rounds-sum": ("Rounds summed", "every round counts by what it gained"),
    "rounds-shares": ("Rounds as shares", "every round counts alike, less 5% for each one before it"),
    "rounds-linear": ("Early rounds", "a round’s weight falls evenly from the first round to the last"),
    "rows": ("By rows", "in proportion to the amount of data"),
    "equal": ("Equal", "the same for all"),
}


def describe_intervals(valuation: Valuation) -> str:
    """Say which sources of chance the intervals cover, and which they do not."""
    trained = valuation.engine is not None and valuation.settings["repeats"] == 1
    retraining = " Training again with another seed would give other figures; --repeats measures how much."
    if not has_margins(valuation):
        return "No margin of error is known for these figures." + retraining * trained
    if valuation.ranks:
        return (
            f"The ranges are 95% intervals over {valuation.settings['repeats']:,} repeats with different "
            "seeds. They do not cover the choice of test data, model or scheme."
        )
    return (
        "The ranges are 95% intervals for having scored only a sample of the groups of clients. "
        "They do not cover the chance in training, or the choice of test data, model or scheme."
    ) + retraining * trained


def has_margins(valuation: Valuation) -> bool:
    """A sampler that could afford every coalition has intervals of no width, which are not worth showing."""
    return any(low < high for low, high in (valuation.intervals or {}).values())
