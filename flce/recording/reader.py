"""Opening a recording. Nothing in it is ever imported or unpickled: the model is the caller's to name."""

import os
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flce.core.errors import InputError, suggest
from flce.core.progress import Progress
from flce.core.tasks import Task
from flce.core.text import as_option
from flce.data.read.cells import to_numbers
from flce.data.read.tables import read_table
from flce.recording import manifest as files
from flce.recording.arrays import EXACT_INTEGERS, checked_test_set, is_pair
from flce.recording.history import RecordedHistory
from flce.recording.manifest import Manifest
from flce.recording.scoring import Evaluate, FunctionScorer, RecordingScorer, TorchScorer
from flce.recording.settings import RecordingSettings
from flce.rounds.history import History
from flce.training.device import choose_device, falling_back
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.training.strategies import STRATEGIES

TestArrays = tuple[Any, Any]


def open_recording(
    directory: str | os.PathLike[str],
    *,
    model: str | Callable[..., Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    metric: str | Callable[..., Any] | None = None,
    test: TestArrays | str | os.PathLike[str] | None = None,
    target: str | None = None,
    task: Task | None = None,
    evaluate: Evaluate | None = None,
    strategy: str | None = None,
    strategy_options: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    from_round: int = 1,
    device: str = "auto",
    threads: int | None = None,
) -> History:
    """Open a recording, to pass to `flce.estimate`. With nothing to score it by, levelled-cosine values it.

    Args:
        directory: The folder that `flce.flower.record` or a `Recorder` wrote.
        model: The torch model that was trained, its factory, or "package.module:Factory".
        model_options: Arguments of the factory.
        metric: One more test metric: a function of the model's outputs and the targets.
        test: (features, targets) or a file, encoded as in training. By default, the recorded test set.
        target: The target's column or array in the file.
        task: "binary", "multiclass" or "regression", if the inferred one is wrong.
        evaluate: In place of `model` and `test`, a function from a model's arrays by name to its score, or
            to a dict of scores. More must be better.
        strategy: The strategy to replay, in place of the recorded one.
        strategy_options: Its parameters, or changes to the recorded ones.
        rounds: The last round to value.
        from_round: The first round to value, counting from 1.
        device: Where `model` runs.
        threads: How many CPU threads torch may use.
    """
    in_file = isinstance(test, str | os.PathLike)
    if not (in_file or test is None or is_pair(test)):
        raise InputError(f"Give test as (features, targets) or as a file, not as {type(test).__name__}.")
    values = {
        "recording": directory,
        "model": model,
        "model_options": model_options or {},
        "metric": metric,
        "test": test if in_file else None,
        "target": target,
        "task": task,
        "strategy": strategy,
        "strategy_options": strategy_options or {},
        "rounds": rounds,
        "from_round": from_round,
    }
    execution = Execution.parse({"device": device, "threads": threads})
    arrays = test if isinstance(test, tuple | list) else None
    return load_recording(RecordingSettings.parse(values), execution, None, arrays, evaluate)


def load_recording(
    settings: RecordingSettings,
    execution: Execution | None = None,
    progress: Progress | None = None,
    test: TestArrays | None = None,
    evaluate: Evaluate | None = None,
) -> History:
    """Open the recording that some settings describe. `test` and `evaluate` can come only from Python."""
    execution = execution or Execution.parse({})
    directory = settings.recording.expanduser().absolute()
    manifest = _adjusted(files.read_manifest(directory), settings)

    def read(name: str, stored: files.StoredArray, shape: tuple[int, ...] | None = None) -> np.ndarray:
        def damaged(problem: str) -> InputError:
            return InputError(f"The recording is damaged before round 1: {problem}. Copy it again.")

        return np.array(files.read_array(directory / name, stored, damaged, shape))

    initial = read(files.INITIAL, manifest.initial, (manifest.n_params,))
    if settings.target is not None and settings.test is None:
        raise InputError("--target names a column of the test set's file. Add --test, or leave it out.")
    if settings.model is None:
        names = "test", "task", "hidden", "metric", "model_options"
        given = [name for name in names if getattr(settings, name)]
        for name in [*given, *["test"] * (test is not None)][:1]:
            raise InputError(
                f"{as_option(name)} has no effect without the model that was trained. "
                "Add --model package.module:Factory."
            )
        layout = manifest.layout
        scorer = _unscored(manifest) if evaluate is None else FunctionScorer(evaluate, layout, initial)
    elif evaluate is not None:
        raise InputError("Both model and evaluate would score the recording. Give one of them.")
    else:
        if settings.test is not None:
            test = _read_test_file(settings.test.expanduser(), settings.target)
        elif test is None and manifest.test is not None:
            test = read(files.TEST_FEATURES, manifest.test[0]), read(files.TEST_TARGETS, manifest.test[1])
        elif test is None:
            raise InputError(
                "The recording holds no test set to score the model on. Add --test FILE, or leave out "
                "--model to value it by the updates alone."
            )
        chosen = {name: getattr(settings, name) for name in ("model", "model_options", "hidden", "metric")}
        training = Training.parse({name: value for name, value in chosen.items() if value is not None})
        start = partial(
            TorchScorer, training, checked_test_set(test), settings.task, manifest.layout, initial
        )
        scorer = falling_back(start, choose_device(execution), is_auto=execution.device_is_auto)
    scorer.threads = execution.threads
    return RecordedHistory(directory, manifest, initial, scorer, progress or Progress(), settings.from_round)


def _adjusted(manifest: Manifest, settings: RecordingSettings) -> Manifest:
    """Drop the rounds after those that the user wants, and put the user's strategy over the recorded one."""
    if not manifest.rounds:
        raise InputError(f"{settings.recording} holds no rounds: the run has not finished round 1.")
    if (settings.rounds or 0) > len(manifest.rounds):
        raise InputError(
            f"{settings.recording} ends after round {len(manifest.rounds)}, so it has no round "
            f"{settings.rounds}. Lower --rounds."
        )
    if settings.from_round > (last := settings.rounds or len(manifest.rounds)):
        raise InputError(
            f"The last round to value is round {last}, so the first cannot be round {settings.from_round}. "
            f"Lower --from-round{', or raise --rounds' * (last < len(manifest.rounds))}."
        )
    if settings.strategy is None and manifest.strategy not in (None, *STRATEGIES):
        raise InputError(
            f"The recording names the strategy {manifest.strategy!r}, and flce runs no code that a recording "
            "names. If you trust that code, name it yourself with --strategy."
        )
    strategy = settings.strategy or manifest.strategy
    recorded = manifest.strategy_options if strategy == manifest.strategy else {}
    changes = {"strategy": strategy, "strategy_options": recorded | settings.strategy_options}
    return manifest.model_copy(update={**changes, "rounds": manifest.rounds[: settings.rounds]})


def _unscored(manifest: Manifest) -> RecordingScorer:
    options = "--model package.module:Factory" + " and --test FILE" * (manifest.test is None)
    scorer = RecordingScorer()
    scorer.why_unscored = (
        f"This needs the recording's models scored on a test set. Add {options}, or use "
        "--utility cosine-gradient with a method such as shapley."
    )
    return scorer


def _read_test_file(path: Path, target: str | None) -> TestArrays:
    """Read features as they are. Only the federation's own code knows how to encode them."""
    if path.suffix.lower() == ".npz":
        return _read_npz(path, target or "targets")
    if target is None:
        raise InputError(f"Name the target column of {path} with --target.")
    table = read_table(path, expect=[target])
    try:
        columns = {name: to_numbers(cells, where=str(path)) for name, cells in table.items()}
    except InputError as error:
        raise InputError(f"{error} A recording's test set must be encoded already, as in training.") from None
    targets = columns.pop(target)
    if not columns:
        raise InputError(f"{path} has no columns besides the target. Add the features.")
    features = np.column_stack(list(columns.values()))
    may_be_tokens = ((features == features.round()) & (np.abs(features) < EXACT_INTEGERS)).all()
    return features.astype(np.int64) if may_be_tokens else features, targets


def _read_npz(path: Path, target: str) -> TestArrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Save numeric arrays with numpy.savez.") from None
    if target not in arrays:
        raise InputError(
            f"{path} has no array {target!r}. Name the targets with --target. {suggest(target, arrays)}"
        )
    targets = arrays.pop(target)
    if len(arrays) != 1:
        raise InputError(f"{path} has {len(arrays)} arrays besides {target!r}. Save one, of the features.")
    return arrays.popitem()[1], targets
