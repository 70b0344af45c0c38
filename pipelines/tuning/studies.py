"""Where studies are kept, and which one `--tuned` reads.

Format 1 is an Optuna study with one user attribute, `flce`: the format, the data and federation digests, the
model, the strategy, the settings that were fixed rather than searched, and when it was last run.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from flce.data.federation import Federation, digest, file_digest
from flce.errors import InputError
from flce.paths import cache_dir
from flce.pipelines.tuning.space import as_settings, fixed_params
from flce.settings import Settings

FORMAT = 1
log = logging.getLogger("flce")


def lock() -> FileLock:
    """Held to create the database or start a trial, neither of which two processes can do at once."""
    return FileLock(cache_dir() / "optuna.lock")


@contextmanager
def open_storage() -> Iterator[optuna.storages.RDBStorage]:
    """Open FLCE_OPTUNA_STORAGE, or else optuna.db in the cache folder."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path, url = cache_dir().absolute() / "optuna.db", os.environ.get("FLCE_OPTUNA_STORAGE")
    try:
        with lock():
            if not url and not path.exists():  # A kill must not leave a half-made database behind.
                partial = path.with_suffix(".partial")
                partial.unlink(missing_ok=True)
                optuna.storages.RDBStorage(f"sqlite:///{partial.as_posix()}").engine.dispose()
                partial.rename(path)
            waiting = None if url else {"connect_args": {"timeout": 60}}
            storage = optuna.storages.RDBStorage(url or f"sqlite:///{path.as_posix()}", waiting)
        yield storage
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(
            f"Cannot use the studies in {'FLCE_OPTUNA_STORAGE' if url else path}: {cause}. "
            "Free some space or repair the database; to start afresh, move it away."
        ) from None


def identity(federation: Federation, provenance: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Say what a study is for. `data` is the same however the rows are split, sampled or attacked."""
    files = [file_digest(Path(path)) for path in provenance.get("data", ())]
    return {
        "format": FORMAT,
        "data": digest(provenance.get("dataset"), sorted(files), provenance.get("target"), federation.task),
        "federation": federation.digest,
        **settings.with_defaults(federation.defaults).model_dump(mode="json", include={"model", "strategy"}),
    }


def best_trial(trials: list[FrozenTrial]) -> FrozenTrial | None:
    """Of equally good trials the earliest wins, so the untuned settings stand until they are beaten."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return max(complete, key=lambda trial: (trial.values[0], -trial.number), default=None)


def best_settings(
    federation: Federation, provenance: Mapping[str, Any], settings: Settings
) -> tuple[dict[str, Any], str]:
    """Return the best settings for this data, model and strategy, under the user's own, and their study.

    The study last run on this very federation wins, and else the one last run on another split of the data.
    """
    wanted, found = identity(federation, provenance, settings), []
    with open_storage() as storage:
        for study in storage.get_all_studies():
            about = study.user_attrs.get("flce", {})
            if all(about.get(key) == wanted[key] for key in ("data", "model", "strategy")):
                if about["format"] > FORMAT:
                    raise InputError(f"The study {study.study_name} is from a newer flce. Upgrade flce.")
                trials = storage.get_all_trials(storage.get_study_id_from_name(study.study_name))
                if trial := best_trial(trials):
                    same = about["federation"] == wanted["federation"]
                    params = {**about["fixed"], **trial.params}
                    found.append((same, about.get("last_run", 0), study.study_name, params))
    if not found:
        raise InputError(
            f"There is no study of {federation.name} for {wanted['model']} under {wanted['strategy']}. "
            "Make one by running `flce tune` with the same data flags, or leave out --tuned."
        )
    same, _, name, params = max(found, key=lambda match: match[:2])
    note = "" if same else " It was made on another split of this data."
    fixed = fixed_params(settings)
    taken = {key: value for key, value in params.items() if key not in fixed}
    log.info("Tuned by the study %s: %s.%s", name, describe(taken) or "flags override it all", note)
    return as_settings(taken | fixed, {}), name


def describe(params: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in sorted(params.items())
    )
