"""What all sources share whose coalitions are trained and scored by an `Evaluator`."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.core.valuation import TestSetSummary
from flce.data.federation import Federation
from flce.data.schema import Schema
from flce.evaluators.cache import Cache
from flce.evaluators.evaluator import Evaluator
from flce.evaluators.scores import Scores
from flce.games.folded import FoldedGame
from flce.games.retraining import RetrainingGame
from flce.sources.settings import Settings
from flce.sources.source import Source
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.choice import choose_utility, extra_metric, needs_test
from flce.utilities.default import default_for_rare_class


class EvaluatedSource(Source):
    """A subclass makes the evaluator, and says which settings apply."""

    could_rotate = False
    """Whether flce held the test rows out at random."""

    def __init__(
        self, clients: tuple[str, ...], settings: Settings, progress: Progress, has_test: bool
    ) -> None:
        self.clients, self._progress = clients, progress
        self.is_scored = needs_test(settings) and has_test
        if not self.is_scored:
            self.settings, self.utility = settings, choose_utility(settings, ())
            return
        self.settings, self.why_utility = with_default_utility(settings, self.schema, self._class_counts())
        evaluator = self.evaluator
        self.utility = choose_utility(self.settings, evaluator.metrics, evaluator.own_metric)
        if not evaluator.targets.varies(self.schema):
            raise InputError(
                f"The target has a single value in all {evaluator.targets.n_rows} test rows, which cannot "
                "tell good models from bad. Give a larger test set with --test."
            )

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def _make_evaluator(self, training: Training, execution: Execution) -> Evaluator: ...

    def other_folds(self) -> Sequence[object]:
        """Return the subject under each further turn of a rotating hold-out."""
        return ()

    @cached_property
    def _folds(self) -> list["EvaluatedSource"]:
        open_fold: Callable[..., EvaluatedSource] = type(self)
        return [self, *(open_fold(fold, self.settings, self._progress) for fold in self.other_folds())]

    def _class_counts(self) -> np.ndarray | None:
        """Return the rows of each class, if they are known."""
        return None

    @cached_property
    def evaluator(self) -> Evaluator:
        return self._make_evaluator(training_of(self.settings, self.schema), Execution.part_of(self.settings))

    @cached_property
    def _scores(self) -> Scores:
        cache = Cache(cache_dir()) if self.settings.cache else None
        return Scores(self.evaluator, cache, refresh=self.settings.refresh_cache)

    def game(self) -> Game:
        games = [
            RetrainingGame(fold.clients, fold._scores, self.utility.name, self.settings.empty, self._progress)
            for fold in self._folds
        ]
        return FoldedGame(games, self.together) if games[1:] else games[0]

    def learning_curve(self) -> dict[str, list[float]]:
        """Return the grand coalition's scores by metric. That takes one more training, unless cached."""
        if self.utility.reads != "test":
            return {}
        curves = self.together([partial(fold._scores.learning_curve, self._progress) for fold in self._folds])
        return dict(zip(self.evaluator.metrics, np.mean(curves, axis=0).T.tolist(), strict=True))

    def constant_score(self) -> float:
        metric = self.evaluator.metrics.index(self.utility.name)
        return float(np.mean([fold.evaluator.constant_scores()[0, metric] for fold in self._folds]))

    def test_set(self) -> TestSetSummary | None:
        if not self.is_scored:
            return None
        classes, sites = Counter[str](), Counter[str]()
        for fold in self._folds:
            sites.update(fold.evaluator.rows_by_site)
            if self.schema.task in ("binary", "multiclass"):
                classes.update(
                    dict(zip(fold.schema.classes, map(int, fold.evaluator.targets.sums), strict=True))
                )
        return TestSetSummary(
            rows=sum(int(fold.evaluator.targets.n_rows) for fold in self._folds),
            classes=dict(classes),
            rows_by_site=dict(sites),
            folds=len(self._folds),
            could_rotate=self.could_rotate,
            explain_by=self.explain_by,
        )


def with_default_utility(
    settings: Settings, schema: Schema, class_counts: np.ndarray | None
) -> tuple[Settings, str | None]:
    """If a class is rare and the user named no utility, name one. Return the settings, and the reason."""
    if settings.utility or settings.utility_options or settings.metric or class_counts is None:
        return settings, None
    found = default_for_rare_class(schema.classes, class_counts)
    return (settings.replace(**found[0]), found[1]) if found else (settings, None)


def class_counts(federation: Federation) -> np.ndarray | None:
    """Count all rows, so that the answer does not depend on which were held out."""
    if federation.task not in ("binary", "multiclass"):
        return None
    parts = [*federation.clients.values(), *([federation.test] if federation.test else [])]
    return np.sum([np.bincount(rows.targets, minlength=len(federation.classes)) for rows in parts], axis=0)


def training_of(settings: Settings, schema: Schema) -> Training:
    """Return the training settings. A utility that is scored only on request becomes their `metric`."""
    training, extra = Training.part_of(settings), extra_metric(settings, schema)
    if extra and training.metric:
        raise InputError(f"The utility is {extra.name}, so --metric has no effect. Leave one of them out.")
    return training.replace(metric=extra) if extra else training
