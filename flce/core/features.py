"""What each feature needs, and what each kind of source offers.

Every refusal of a feature for a source comes from these two tables, and so does the table in the manual.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

from flce.core.errors import InputError

SourceKind = Literal[
    "pooled",
    "scikit-learn",
    "stepwise",
    "live",
    "live stepwise",
    "summaries",
    "vertical",
    "recording",
    "table",
]
"""What is valued, and how."""


class Need(StrEnum):
    """Something that a source may offer. Each value completes the sentence "This needs ..."."""

    COALITIONS = "the score of each coalition’s own model"
    TRAINING = "models that flce trains itself"
    ROUNDS = "the rounds of a federated training"
    OWN_ROWS = "clients that each hold rows of their own"
    SINGLE_ROWS = "single rows to choose from"
    OWN_COLUMNS = "clients that hold different columns of the same people"
    POOLED_DATA = "all the data in one place"
    SITES = "clients that answer from their own sites"
    MOVABLE_WORK = "work that can be done on any machine"


class Offer(NamedTuple):
    needs: set[Need]
    nature: str
    """What the source is, as the reason why it offers no more."""


_ON_POOLED_DATA = {Need.COALITIONS, Need.TRAINING, Need.SINGLE_ROWS, Need.POOLED_DATA, Need.MOVABLE_WORK}
OFFERS: dict[SourceKind, Offer] = {
    "pooled": Offer({*_ON_POOLED_DATA, Need.OWN_ROWS, Need.ROUNDS}, "these clients hold different rows"),
    "scikit-learn": Offer(
        {*_ON_POOLED_DATA, Need.OWN_ROWS},
        "a scikit-learn model is fitted in one piece on its coalition’s rows",
    ),
    "stepwise": Offer(
        {*_ON_POOLED_DATA, Need.OWN_ROWS} - {Need.MOVABLE_WORK},
        "regressions and xgboost are fitted for all coalitions at once, and send no updates to a network",
    ),
    "live": Offer(
        {Need.COALITIONS, Need.TRAINING, Need.OWN_ROWS, Need.SINGLE_ROWS, Need.ROUNDS, Need.SITES},
        "live clients’ rows and training stay at their sites",
    ),
    "live stepwise": Offer(
        {Need.COALITIONS, Need.TRAINING, Need.OWN_ROWS, Need.SINGLE_ROWS, Need.SITES},
        "live clients’ rows stay at their sites, and regressions and xgboost send no updates to a network",
    ),
    "summaries": Offer(
        {Need.COALITIONS, Need.TRAINING, Need.OWN_ROWS, Need.SITES},
        "a summary holds only sums, from which linear models are solved on the spot",
    ),
    "vertical": Offer(
        {*_ON_POOLED_DATA, Need.OWN_COLUMNS},
        "a vertical federation’s clients hold columns of the same rows, and models are fitted in one piece",
    ),
    "recording": Offer(
        {Need.ROUNDS, Need.MOVABLE_WORK}, "a recording holds only the updates of one training"
    ),
    "table": Offer({Need.COALITIONS, Need.MOVABLE_WORK}, "given utilities come with no data and no training"),
}


class Feature(NamedTuple):
    title: str
    needs: tuple[Need, ...]
    remedy: str = "Leave it out."
    setting: str | None = None
    """The setting that asks for it, if a single one does."""


FEATURES = {
    "retraining": Feature(
        "A method that retrains coalitions",
        (Need.COALITIONS,),
        "Use a method that reads rounds, such as levelled-blend, or --utility cosine-gradient.",
    ),
    "round methods": Feature("A method that reads rounds", (Need.ROUNDS,), "Use a method such as shapley."),
    "row methods": Feature(
        "A method that runs models on the clients’ rows",
        (Need.ROUNDS, Need.POOLED_DATA),
        "Use another method.",
    ),
    "shards": Feature(
        "shard-shapley",
        (Need.OWN_ROWS, Need.SINGLE_ROWS),
        "Choose another method, and say which names belong together with --owner.",
    ),
    "update utilities": Feature(
        "A utility that reads updates", (Need.ROUNDS,), "Use a test metric such as accuracy."
    ),
    "row utilities": Feature(
        "A utility that reads the clients’ rows",
        (Need.OWN_ROWS, Need.POOLED_DATA),
        "Use a test metric such as accuracy.",
    ),
    "column utilities": Feature(
        "A utility that reads the clients’ columns",
        (Need.OWN_COLUMNS,),
        "Add --vertical and --key, or choose another utility.",
    ),
    "scikit-learn models": Feature(
        "A scikit-learn model", (Need.POOLED_DATA,), "Use mlp or a torch model, or value pooled --data."
    ),
    "stepwise models": Feature(
        "A regression that is fitted step by step, or xgboost",
        (Need.OWN_ROWS, Need.SINGLE_ROWS),
        "Leave out --model.",
    ),
    "repeats": Feature("--repeats", (), setting="repeats"),
    "owners": Feature("--owner", (), setting="owners"),
    "folds": Feature("--folds", (Need.TRAINING, Need.SINGLE_ROWS), setting="folds"),
    "groups": Feature("--group", (Need.TRAINING, Need.SINGLE_ROWS), setting="group"),
    "latest": Feature("--latest", (Need.TRAINING, Need.SINGLE_ROWS), setting="latest"),
    "slices": Feature("--explain-by", (Need.TRAINING, Need.SINGLE_ROWS), setting="explain_by"),
    "site tests": Feature("--weighting", (Need.OWN_ROWS, Need.SINGLE_ROWS), setting="weighting"),
    "more data": Feature("--more-data", (Need.OWN_ROWS, Need.SINGLE_ROWS), setting="more_data"),
    "attacks": Feature("--attack", (Need.OWN_ROWS, Need.SINGLE_ROWS), setting="attack"),
    "applicants": Feature("--applicant", (Need.COALITIONS,), setting="applicant"),
    "update attacks": Feature(
        "An attack on the updates",
        (Need.OWN_ROWS, Need.SINGLE_ROWS, Need.ROUNDS),
        "Choose an attack on the rows, or a torch model.",
    ),
    "tuning": Feature(
        "Tuning",
        (Need.POOLED_DATA,),
        "Tune on rows that you hold, and give the settings that it finds.",
        "tuned",
    ),
    "cluster": Feature("--scheduler", (Need.MOVABLE_WORK,), setting="scheduler"),
}


def offers(kind: SourceKind, *needs: Need) -> bool:
    return OFFERS[kind].needs.issuperset(needs)


def refusal(kind: SourceKind, feature: str) -> str | None:
    """Return why a kind of source cannot serve a feature, and the remedy. Return None if it can."""
    title, needs, remedy, _ = FEATURES[feature]
    lacking = next((need for need in needs if not offers(kind, need)), None)
    return lacking and f"{title} needs {lacking}, but {OFFERS[kind].nature}. {remedy}"


def require(kind: SourceKind, feature: str) -> None:
    if reason := refusal(kind, feature):
        raise InputError(reason)


def require_settings(kind: SourceKind, settings: Mapping[str, object]) -> None:
    """Refuse any of the settings that asks for a feature which cannot be served."""
    for name, feature in FEATURES.items():
        if feature.setting and settings.get(feature.setting):
            require(kind, name)
