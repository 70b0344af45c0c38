"""Penalised regressions, fitted to convergence from each client's summed loss and gradient.

Newton's method would take fewer steps, but a Hessian for each fold gives rows away: two of them differ by the
products of a few rows. So a client tells its products only once, and they serve as a preconditioner.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np
from scipy.special import expit

from flce.core.errors import InputError
from flce.core.options import Bounds
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.models.stepwise.minimising import MEMORY, minimise
from flce.models.stepwise.model import (
    OVERVIEW,
    ClientStep,
    Contributors,
    Pace,
    Parts,
    Shapes,
    StepCost,
    StepModel,
    as_table,
)
from flce.models.stepwise.products import mean_and_covariance

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From linear predictors (models, outputs, rows) to each model's summed loss, and its slopes in them."""
INTERCEPT_PENALTY = 1e-6
"""It moves no other fit, and gives a coalition that lacks a class a finite one."""
USUAL_STEPS, MOST_STEPS = 40, 400
TOLERANCE_A_ROW = 1e-14
MOST_FEATURES = 4_096


class Regression(StepModel):
    """A model holds, for each output, a weight for each feature and then the intercept.

    It minimises the rows' summed loss plus `penalty` / 2 times the sum of the squared weights.
    """

    engine = "regression"
    search_space: ClassVar = {"penalty": {"low": 0.01, "high": 1000.0, "log": True}}
    disclosure = (
        "How each pair of your columns varies together and, for each model, exact sums over your rows of "
        "its errors times each column. These can show whether a known person is in your data, and an "
        "operator who sets out to could solve them for single rows."
    )
    curvature = 1.0
    """About how sharply a row's loss bends in its linear predictor."""
    has_intercept = True

    def __init__(self, schema: Schema, pace: Pace, *, penalty: Annotated[float, Bounds(gt=0)] = 1.0) -> None:
        super().__init__(schema, pace)
        self.width = math.prod(schema.input_shape) + 1
        self._penalties = np.append(np.full(self.width - 1, penalty), INTERCEPT_PENALTY)
        if self.width > MOST_FEATURES + 1:
            raise InputError(
                f"The model {self.name} takes at most {MOST_FEATURES:,} features, and the rows have "
                f"{self.width - 1:,}. Leave columns out with --ignore, or use the model mlp."
            )

    @classmethod
    def most_steps(cls, pace: Pace) -> int:
        return MOST_STEPS + 1

    @abstractmethod
    def _loss(self, targets: np.ndarray) -> Loss: ...

    def client(self, rows: Samples, fewest: int) -> ClientStep:
        design, loss = _with_ones(as_table(rows.features)), self._loss(rows.targets)

        @np.errstate(all="ignore")  # A step that overshoots has no finite loss, and is taken back.
        def step(models: np.ndarray, number: int) -> Parts:
            if number == OVERVIEW:
                return {"products": self._products(*mean_and_covariance(rows, fewest))[None]}
            predictors = models.reshape(-1, self.width) @ design.T
            losses, slopes = loss(predictors.reshape(len(models), -1, len(design)))
            return {
                "loss": losses,
                "gradient": (slopes.reshape(predictors.shape) @ design).reshape(models.shape),
            }

        return step

    def shapes(self, step: int) -> Shapes:
        if step == OVERVIEW:
            return {"products": ("float64", (self.width, self.width))}
        return {"loss": ("float64", ()), "gradient": ("float64", (self.schema.n_outputs * self.width,))}

    def fit(self, clients: Contributors, coalitions: np.ndarray) -> np.ndarray:
        start, steps = self._start(clients.digest), iter(range(1, MOST_STEPS + 1))
        penalties = np.tile(self._penalties, self.schema.n_outputs)
        hessians = np.tile(np.diag(self._penalties), (len(coalitions), 1, 1))
        for client, _, told in clients.ask(start[None], np.atleast_2d(coalitions.any(axis=0)), OVERVIEW):
            hessians[coalitions[:, client]] += self.curvature * clients.sizes[client] * told["products"][0]
        inverses = np.linalg.inv(hessians)

        def evaluate(models: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = models**2 @ penalties / 2, models * penalties
            for _, held, told in clients.ask(models, coalitions[which], next(steps)):
                values[held] += told["loss"]
                gradients[held] += told["gradient"]
            return values, gradients

        def precondition(vectors: np.ndarray, which: np.ndarray) -> np.ndarray:
            return np.asarray(vectors.reshape(len(which), -1, self.width) @ inverses[which]).reshape(
                vectors.shape
            )

        tolerance = TOLERANCE_A_ROW * max(1, self.curvature) * (coalitions @ clients.sizes)
        with np.errstate(all="ignore"):
            models, unfinished = minimise(
                evaluate, precondition, np.tile(start, (len(coalitions), 1)), tolerance, MOST_STEPS
            )
        if len(unfinished):
            raise InputError(
                f"The model {self.name} did not converge in {MOST_STEPS} steps for {len(unfinished):,} "
                "coalitions. Look for extreme values, or raise --model-option "
                f"penalty={self._penalties[0]:g}."
            )
        # Rows that teach nothing, such as those without an event, must not leave an order in the rounding.
        return np.where(np.abs(models).max(axis=1, keepdims=True) < 1e-5, 0.0, models)

    def predict(self, models: np.ndarray, features: np.ndarray) -> np.ndarray:
        predictors = models.reshape(-1, self.width) @ _with_ones(as_table(features)).T
        return self._outputs(predictors.reshape(len(models), -1, len(features)).swapaxes(1, 2)).astype(
            np.float32
        )

    def cost(self, sizes: np.ndarray) -> StepCost:
        size = self.schema.n_outputs * self.width
        a_step = sizes.sum() / 2 * (1e-10 * size + 2e-8 * self.schema.n_outputs) + 2e-9 * size * self.width
        return StepCost(USUAL_STEPS, USUAL_STEPS * a_step + 1e-10 * self.width**3 + 5e-4, 8 * size)

    def numbers_a_model(self, n_rows: int) -> int:
        return 3 * self.width**2 + self.schema.n_outputs * (4 * MEMORY * self.width + 4 * n_rows)

    def _start(self, digest: str) -> np.ndarray:
        """Each fold starts elsewhere. Two folds' gradients at one model would differ by a few rows' sum."""
        start = np.random.default_rng(int(digest, 16)).normal(
            0, 0.3 / self.width**0.5, (self.schema.n_outputs, self.width)
        )
        start[:, -1] = self._first_intercept()
        return start.ravel()

    def _first_intercept(self) -> float:
        return 0.0

    def _outputs(self, predictors: np.ndarray) -> np.ndarray:
        return predictors

    def _products(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        with_one = np.append(mean * self.has_intercept, 1)
        return np.asarray(np.pad(covariance, (0, 1)) + np.outer(with_one, with_one))


class Linear(Regression):
    name, tasks = "linear", ("regression",)
    remedy = "Use logistic for classes and cox for times, or add --task regression."

    def _loss(self, targets: np.ndarray) -> Loss:
        def loss(predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            errors = predictors - targets
            return np.vecdot(errors, errors)[:, 0] / 2, errors

        return loss


class Logistic(Regression):
    name, tasks, curvature = "logistic", ("binary", "multiclass"), 0.15
    remedy = "Use linear or poisson for amounts and cox for times, or add --task multiclass."

    def _loss(self, targets: np.ndarray) -> Loss:
        def of_two(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
            return (softplus - logits * targets).sum(axis=(1, 2)), expit(logits) - targets

        def of_several(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            logits, rows = logits - logits.max(axis=1, keepdims=True), np.arange(len(targets))
            totals = (shares := np.exp(logits)).sum(axis=1, keepdims=True)
            shares /= totals
            shares[:, targets, rows] -= 1
            return (np.log(totals[:, 0]) - logits[:, targets, rows]).sum(axis=1), shares

        return of_two if self.schema.task == "binary" else of_several


class Poisson(Regression):
    name, tasks = "poisson", ("regression",)
    remedy = "It predicts counts: add --task regression, or use logistic for classes."

    @property
    def curvature(self) -> float:  # type: ignore[override]
        return max(self.schema.target_mean, 1e-6)

    def _loss(self, targets: np.ndarray) -> Loss:
        gaps, mean = targets.astype(float) * self.schema.target_scale, self.schema.target_mean
        counts, rounding = gaps + mean, 2e-7 * np.abs(gaps)  # The targets were standardised in float32.
        counts = np.where(np.abs(counts - counts.round()) <= rounding, counts.round(), counts)
        if counts.min() < 0:
            raise InputError("The model poisson predicts counts, and some targets are negative. Use linear.")

        def loss(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            means = np.exp(logs)
            return (means - counts * logs).sum(axis=(1, 2)), means - counts

        return loss

    def _first_intercept(self) -> float:
        return math.log(self.curvature)

    def _outputs(self, predictors: np.ndarray) -> np.ndarray:
        return np.asarray(
            (np.exp(predictors.clip(max=40)) - self.schema.target_mean) / self.schema.target_scale
        )


class Cox(Regression):
    """Each client is a stratum with a baseline hazard of its own. Tied events follow Efron (1977)."""

    name, tasks, curvature, has_intercept = "cox", ("survival",), 0.5, False
    remedy = "Name the column of events with --target, and that of their times with --time."

    def _loss(self, targets: np.ndarray) -> Loss:
        latest_first = np.argsort(-targets[:, 0], kind="stable")
        events = targets[latest_first, 1] > 0
        _, firsts, tie_of_row, _ = np.unique_all(-targets[latest_first, 0])
        tie = tie_of_row[events]
        gone = (np.arange(len(tie)) - np.searchsorted(tie, tie)) / np.bincount(tie)[tie] if len(tie) else 0

        def by_tie(of_events: np.ndarray) -> np.ndarray:
            by_row = np.zeros((len(of_events), len(events)))
            by_row[:, events] = of_events
            return np.add.reduceat(by_row, firsts, axis=1)

        def loss(predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            logs = predictors[:, 0, latest_first] - predictors.max(axis=2)
            risks = np.exp(logs)
            at_risk = np.add.reduceat(risks, firsts, axis=1).cumsum(axis=1)[:, tie]
            at_risk -= gone * by_tie(risks[:, events])[:, tie]
            hazards = by_tie(1 / at_risk)[:, ::-1].cumsum(axis=1)[:, ::-1][:, tie_of_row]
            hazards -= events * by_tie(gone / at_risk)[:, tie_of_row]
            slopes = np.empty_like(predictors)
            slopes[:, 0, latest_first] = risks * hazards - events
            losses = (np.log(at_risk) - logs[:, events]).sum(axis=1)
            return np.where(np.isfinite(losses), losses, np.inf), slopes

        return loss


def _with_ones(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features))])
