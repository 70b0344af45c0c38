"""What a study is for, and which one `--tuned` reads.

Format 1 is an Optuna study with one user attribute, `flce`: the format, the data and federation digests, the
model, the strategy, the settings that were fixed rather than searched, and when it was last run. It may
also hold digests of the user's own model, metric and strategy.
A second attribute, `flce.rejected`, may name a trial that won the search and lost on the test set.
A trial that raised an error has the attribute `error`.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from flce.core.digests import digest, file_digest
from flce.core.errors import InputError
from flce.core.files import refuse_newer_format
from flce.core.scikit import has_scikit_interface
from flce.core.user_code import resolve
from flce.data.federation import Federation
from flce.extensions.vertical.federation import VerticalFederation
from flce.models.catalogue import is_built_in, model_factory
from flce.models.fingerprint import code_digest
from flce.pipelines.tuning.database import open_storage
from flce.pipelines.tuning.space import as_settings, fixed_params
from flce.settings import Settings
from flce.training.strategies import STRATEGIES, find_strategy

FORMAT = 1
REJECTED = "flce.rejected"
log = logging.getLogger("flce")


def identity(
    federation: Federation | VerticalFederation, provenance: Mapping[str, Any], settings: Settings
) -> dict[str, Any]:
    """Say what a study is for. `data` is the same however the rows are split, sampled or attacked."""
    files = [file_digest(Path(path)) for path in provenance.get("data", ())]
    own_strategy = settings.strategy not in STRATEGIES
    return {
        "format": FORMAT,
        "data": digest(provenance.get("dataset"), sorted(files), provenance.get("target"), federation.task),
        "federation": federation.digest,
        "model_code": None if is_built_in(settings) else _model_digest(model_factory(settings)),
        "metric_code": settings.metric and code_digest(resolve("metric", settings.metric)),
        "strategy_code": code_digest(find_strategy(settings.strategy)) if own_strategy else None,
        **settings.with_defaults(federation.defaults).model_dump(mode="json", include={"model", "strategy"}),
    }


def _model_digest(model: Any) -> str:
    # With no root, scikit-learn and its like count by their versions, and are not walked through.
    return code_digest(None, model) if has_scikit_interface(model) else code_digest(model)


def _has_same_code(about: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether a study had today's model and strategy, and today's own metric if both have one."""
    metrics = {about.get("metric_code"), wanted["metric_code"]} - {None}
    return all(about.get(key) == wanted[key] for key in ("model_code", "strategy_code")) and len(metrics) < 2


def best_trial(trials: list[FrozenTrial]) -> FrozenTrial | None:
    """Of equally good trials the earliest wins, so the untuned settings stand until they are beaten."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return max(complete, key=lambda trial: (trial.values[0], -trial.number), default=None)


def untuned_trial(trials: list[FrozenTrial]) -> FrozenTrial:
    return next(trial for trial in trials if trial.user_attrs.get("untuned"))


def best_settings(
    federation: Federation | VerticalFederation, provenance: Mapping[str, Any], settings: Settings
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the best settings for this data, model and strategy, under the user's own, and their origin.

    The study last run on this very federation wins, and else the one last run on another split of the data.
    Within each of these, a study of today's code comes before one of other code.
    """
    wanted, found = identity(federation, provenance, settings), []
    with open_storage() as storage:
        for study in storage.get_all_studies():
            about = study.user_attrs.get("flce", {})
            agrees = {key for key in wanted if about.get(key) == wanted[key]}
            # A study that was made from Python knows the federation, but not the files behind it.
            if {"model", "strategy"} <= agrees and agrees & {"data", "federation"}:
                refuse_newer_format(f"The study {study.study_name}", about["format"], FORMAT)
                trials = storage.get_all_trials(storage.get_study_id_from_name(study.study_name))
                if trial := best_trial(trials):
                    if trial.number == study.user_attrs.get(REJECTED):
                        trial = untuned_trial([t for t in trials if t.state == TrialState.COMPLETE])
                    same = about["federation"] == wanted["federation"]
                    preference = same, _has_same_code(about, wanted), about.get("last_run", 0)
                    found.append((preference, study.study_name, trial.number, about["fixed"] | trial.params))
    if not found:
        raise InputError(
            f"There is no study of {federation.name} for {wanted['model']} under {wanted['strategy']}. "
            "Make one by running `flce tune` with the same data options, or leave out --tuned."
        )
    (same, current, _), name, number, params = max(found, key=lambda match: match[0])
    if not current:
        log.warning(
            "The study %s was not recorded with the present code of your model, metric or strategy, so its "
            "settings may no longer suit. Run `flce tune` again.",
            name,
        )
    note = "" if same else " It was made on another split of this data."
    fixed = fixed_params(settings)
    taken = {key: value for key, value in params.items() if key not in fixed}
    log.info("Tuned by the study %s, trial %d: %s.%s", name, number, describe(taken) or "no setting", note)
    return as_settings(taken | fixed, {}), {"tuned": name, "tuned_trial": number, "tuned_settings": taken}


def describe(params: Mapping[str, Any]) -> str:
    shown = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in params.items()}
    return ", ".join(f"{name} {shown[name]}" for name in sorted(shown))
