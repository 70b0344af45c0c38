"""Fitting a model with scikit-learn's interface, and reading its predictions as logits."""

import io
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from flce.core.errors import InputError
from flce.core.tasks import AnyTask
from flce.core.user_code import blame
from flce.data.originals import Originals
from flce.data.schema import Schema
from flce.evaluators.fitted.fitter import Fitter, Problem
from flce.joint.predictor import Predictor
from flce.joint.scikit import ScikitPredictor, frame_columns

LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
"""A model's probabilities are raised to this, as in scikit-learn's log_loss. A sure mistake costs 36."""
CHECKED_ROWS = 200
REMEDY = "The model must fit the data of any coalition, even of one client. Change it with --model-option."


class Amounts(NamedTuple):
    """The sorted targets of a regression in the user's units, and how flce standardised them."""

    values: np.ndarray
    mean: float
    scale: float

    def restored(self, targets: np.ndarray) -> np.ndarray:
        """Look the targets up, since arithmetic would turn a count of 0 into -1e-7."""
        places = np.searchsorted(self.standardised(self.values).astype(np.float32), targets)
        return np.asarray(self.values[places.clip(max=len(self.values) - 1)])

    def standardised(self, amounts: np.ndarray) -> np.ndarray:
        return (amounts - self.mean) / self.scale


class Classified(NamedTuple):
    model: Any
    names: dict[int, Any]
    """What the model was told that each class is called, by the class's number."""
    logits: np.ndarray
    """(test rows, held classes)."""


@dataclass(frozen=True, eq=False)
class ScikitFitter(Fitter):
    estimator: Any
    method: str
    """predict_proba, decision_function or predict."""
    task: AnyTask
    labels: np.ndarray
    """What the model is told that each class is called."""
    amounts: Amounts | None
    seed: int

    start_seconds = 2.0

    @property
    def has_probabilities(self) -> bool:
        return self.method == "predict_proba"

    def outputs(self, problem: Problem) -> np.ndarray:
        if self.task == "regression":
            targets = self._amounts_to_learn(problem)
            with blame(f"Fitting {self._name}", REMEDY):
                predicted = self._predict(self._fit(problem.features, targets), problem.test, 1)
            return self.amounts.standardised(predicted) if self.amounts else predicted
        held = np.flatnonzero(np.bincount(problem.targets))
        if len(held) == 1:  # Most classifiers refuse these rows, and there is only one thing to predict.
            logits = np.zeros((len(problem.test), 1))
        else:
            with blame(f"Fitting {self._name}", REMEDY):
                logits = self._classify_somehow(problem, held).logits
        logits = self._with_all_classes(logits, held, len(problem.targets))
        return np.diff(logits, axis=1) if self.task == "binary" else logits

    def predictor(self, problem: Problem, schema: Schema, originals: Originals | None) -> Predictor:
        features, frame, names = problem.features, [], []
        if isinstance(features, pd.DataFrame) and originals and originals.columns:
            frame = frame_columns(features, unlisted=originals.columns.left_out)
        example = features[:CHECKED_ROWS].copy()
        with blame(f"Fitting {self._name}", REMEDY):
            if self.task == "regression":
                model = self._fit(features, self._amounts_to_learn(problem))
            else:
                held = np.flatnonzero(np.bincount(problem.targets))
                model, named, _ = self._classify_somehow(problem._replace(test=example.copy()), held)
                names = [*named.items()]
        details = {"method": self.method, "frame": frame, "names": names, "in_units": bool(self.amounts)}
        return ScikitPredictor(model, schema, details, example)

    def _amounts_to_learn(self, problem: Problem) -> np.ndarray:
        return self.amounts.restored(problem.targets) if self.amounts else problem.targets

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """Also keep the model's prints, of which LightGBM has many, from standard output."""
        states = np.random.get_state(), random.getstate()  # noqa: NPY002
        try:
            with _thread_pools(self).limit(limits=1), redirect_stdout(io.StringIO()):
                yield
        finally:
            np.random.set_state(states[0])  # noqa: NPY002
            random.setstate(states[1])

    @property
    def _name(self) -> str:
        return type(self.estimator).__name__

    def _fit(self, features: Any, targets: np.ndarray, **further: Any) -> Any:
        from sklearn.base import clone  # A valuation with a torch model does without this slow import.

        # These serve models that have no random_state.
        np.random.seed(self.seed)  # noqa: NPY002
        random.seed(self.seed)
        model = clone(self.estimator, safe=False)
        model.fit(features, targets, **further)
        return model

    def _classify_somehow(self, problem: Problem, held: np.ndarray) -> Classified:
        """Fit the model in the first way that it accepts.

        XGBoost wants classes numbered with no gap, and settings such as `num_class` want every class. Each
        that is lacking then gets a copy of one row, with no weight if the model takes weights.
        """
        from sklearn.utils.validation import has_fit_parameter

        every, n_rows = np.arange(len(self.labels)), len(problem.targets)
        namings = [self.labels] if np.array_equal(self.labels, every) else [self.labels, every]
        ways = [(held, labels) for labels in namings]
        if len(held) < len(every):
            ways += [(held, np.searchsorted(held, every)), *((every, labels) for labels in namings)]
        errors = []
        for classes, labels in ways:
            lacking = np.setdiff1d(classes, held)
            rows = np.append(np.arange(n_rows), 0 * lacking)
            features = problem.features.take(rows, axis=0)
            has_weights = len(lacking) and has_fit_parameter(self.estimator, "sample_weight")
            further = {"sample_weight": 1.0 * (np.arange(len(rows)) < n_rows)} if has_weights else {}
            try:
                model = self._fit(features, labels[np.append(problem.targets, lacking)], **further)
                logits = self._classify(model, problem, labels[classes])[:, np.isin(classes, held)]
                names = dict(zip(classes.tolist(), labels[classes].tolist(), strict=True))
                return Classified(model, names, logits)
            except MemoryError:
                raise
            except Exception as error:  # Each library has errors of its own.
                errors.append(error)
        raise errors[len(namings) - 1]

    def _classify(self, model: Any, problem: Problem, names: np.ndarray) -> np.ndarray:
        """Return logits (test rows, names). A model's own columns follow its labels in sorted order."""
        labels, places = np.unique(names, return_inverse=True)
        sample = problem.test[:CHECKED_ROWS].copy() if problem.is_grand else None
        if self.method == "decision_function":
            margins = self._predict(model, problem.test, len(labels) if len(labels) > 2 else 1)
            logits = margins if len(labels) > 2 else np.hstack([-margins, margins]) / 2
        else:
            if self.method == "predict":
                probabilities = (np.reshape(model.predict(problem.test), (-1, 1)) == labels).astype(float)
                if not probabilities.any(axis=1).all():
                    raise InputError(f"{self._name} predicts values that are no class. Give a classifier.")
            else:
                probabilities = self._predict(model, problem.test, len(labels))
            logits = np.log(np.maximum(probabilities, LEAST_PROBABILITY))
        if sample is not None and self.method != "predict":
            self._check_predict(model, sample, labels[logits[:CHECKED_ROWS].argmax(axis=1)])
        return logits[:, places]

    def _predict(self, model: Any, test: Any, width: int) -> np.ndarray:
        found, shape = np.asarray(getattr(model, self.method)(test), dtype=float), (len(test), width)
        if found.shape != shape and not (width == 1 and found.shape == shape[:1]):
            raise InputError(
                f"{self._name}.{self.method} returns the shape {found.shape}, and not {shape}. Let it return "
                "a row for each test row and, for probabilities, a column for each class that it has seen."
            )
        if not np.isfinite(found).all():
            raise InputError(
                f"{self._name}.{self.method} returns values that are not finite. Look for extreme values in "
                "those clients' data, or change the model with --model-option."
            )
        return found.reshape(shape)

    def _check_predict(self, model: Any, rows: Any, likeliest: np.ndarray) -> None:
        if hasattr(model, "predict") and np.mean(np.ravel(model.predict(rows)) != likeliest) > 0.01:
            warnings.warn(
                f"predict does not always name the class that {self.method} puts first, which is the one "
                "that flce scores. To score another threshold, give a --metric of your own.",
                stacklevel=1,
            )

    def _with_all_classes(self, logits: np.ndarray, held: np.ndarray, n_rows: int) -> np.ndarray:
        """Give each class that the coalition lacks the probability 1 / (rows + classes), by Laplace's rule.

        That is always less than the likeliest class has. A probability of 0 would let the few coalitions
        that lack a class decide every log-loss contribution.
        """
        if len(held) == (n_classes := len(self.labels)):
            return logits
        lacking = 1 / (n_rows + n_classes)
        complete = np.full((len(logits), n_classes), np.log(lacking))
        complete[:, held] = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        complete[:, held] += np.log1p(-lacking * (n_classes - len(held)))
        return complete


@lru_cache(maxsize=1)
def _thread_pools(fitter: ScikitFitter) -> ThreadpoolController:
    """Finding the pools takes longer than a small fit. It is done once for a model, which may add one."""
    return ThreadpoolController()
