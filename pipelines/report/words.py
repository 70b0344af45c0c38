"""Methods, schemes and intervals, in words for a reader who does not train models."""

from flce.audit.payouts import RULE, WITHHOLDING
from flce.audit.stored import Audit
from flce.audit.verify.replay import traits
from flce.core.valuation import Valuation
from flce.data.federation import UNNAMED
from flce.estimators.traits import CORE
from flce.pipelines.report.glossary import describe_score

SCHEMES = {
    "shapley": ("Shapley", "what a client adds, on average over all orders of joining"),
    "banzhaf": ("Banzhaf", "what it adds, on average over all groups of the others"),
    "least-core": ("Least core", CORE),
    "leave-one-out": ("Left out", "what the score loses without it"),
    "individual": ("Alone", "what its data gains on its own"),
    "rounds-sum": ("Rounds summed", "every round counts by what it gained"),
    "rounds-shares": ("Rounds as shares", "every round counts alike, less 5% for each one before it"),
    "rounds-linear": ("Early rounds", "a round’s weight falls evenly from the first round to the last"),
    "rows": ("By rows", "in proportion to the amount of data"),
    "equal": ("Equal", "the same for all"),
}

SOURCES = {
    "test_rows": "Which rows happen to be in the test set",
    "seeds": "The chance in training",
    "sampling": "Which groups of clients were scored",
}
"""The sources of a valuation's uncertainty."""
WITH_NOISE = {"test_rows": "The test rows, and the noise added for privacy"}


def explanations(valuation: Valuation, audit: Audit) -> dict[str, str | None]:
    """Return what both the report and a statement say of how the figures were made. It names no client."""
    declared = valuation.settings.get("method_description") or traits(valuation).description
    return {
        "method": declared or f"the result of the method {valuation.method}",
        "fitting": describe_fitting(valuation),
        "score": describe_score(valuation.utility),
        "folds": describe_folds(valuation),
        "intervals": describe_intervals(valuation),
        "rule": audit.payout_rule or RULE,
        "withholding": WITHHOLDING,
    }


def describe_fitting(valuation: Valuation) -> str:
    """Say how the groups' models were made, unless it was by federated training. It names no client."""
    if valuation.kind == "vertical":
        fitting = (
            "Each group’s model was fitted on its members’ columns put together."
            if valuation.engine
            else "One model was trained on all columns."
        )
        return (
            f"The clients hold different columns of the same rows. {fitting} Every group was given the right "
            "answers, so the figures pay for columns only."
        )
    if valuation.kind == "summaries":
        noise = " Noise was added to the sums for privacy, and the ranges count it." * (
            "epsilon" in valuation.data
        )
        return (
            "Each client sent one file of sums, and each group’s linear model was solved from its members’ "
            "files. Another kind of model may value the same data differently. Whatever a client merged or "
            f"withheld to protect its rows earns nothing.{noise}"
        )
    if valuation.kind == "scikit-learn" and valuation.engine:
        return (
            "Each group’s model was fitted on its members’ rows put together. That values pooled training, "
            "which a federated training may fall short of."
        )
    return ""


def describe_intervals(valuation: Valuation) -> str:
    """Say which sources of chance the intervals cover, and which they do not."""
    if valuation.uncertainty:
        return "The ranges are 95% intervals. They do not cover the choice of model, score or way of sharing."
    trained = valuation.engine is not None and valuation.settings["repeats"] == 1
    retraining = " Training again with another seed would give other figures; --repeats measures how much."
    if not has_margins(valuation):
        return "No margin of error is known for these figures." + retraining * trained
    if valuation.ranks:
        return (
            f"The ranges are 95% intervals over {valuation.settings['repeats']:,} repeats with different "
            "seeds. They do not cover the choice of test data, model or way of sharing."
        )
    return (
        "The ranges are 95% intervals for having scored only a sample of the groups of clients. "
        "They do not cover the chance in training, or the choice of test data, model or way of sharing."
    ) + retraining * trained


def has_margins(valuation: Valuation) -> bool:
    """A sampler that could afford every coalition has intervals of no width, which are not worth showing."""
    return any(low < high for low, high in (valuation.intervals or {}).values())


def subject(valuation: Valuation) -> str | None:
    """Return the data's name, if it has one that a reader would know."""
    return None if valuation.data["name"] == UNNAMED else str(valuation.data["name"])


def describe_folds(valuation: Valuation) -> str | None:
    """Say how the rows were used, if there were folds."""
    if not valuation.test_set or (folds := valuation.test_set["folds"]) == 1:
        return None
    repeats = valuation.settings["repeats"]
    return (
        f"The rows were dealt into {folds} folds. Each in turn was the test set for models that were trained "
        "on the rest, so every row was used for both."
        + f" The figures are the mean over {repeats:,} seeds." * (repeats > 1)
        + " The count of rows is of those in one training." * (valuation.record.rules == 1)
    )
