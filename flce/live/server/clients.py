"""A live federation as clients to value."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from flce.clients.clients import Holder, Part, RowClients
from flce.core.errors import InputError
from flce.core.game import Profiles
from flce.core.progress import Progress
from flce.core.user_code import resolve
from flce.data.federation import Deal, rows_over_folds
from flce.data.intake import Intake
from flce.data.profiles import n_label_groups
from flce.data.sites.checks import sites_have_extreme_targets
from flce.data.sites.description import Description
from flce.evaluators.federated import FederatedEvaluator
from flce.evaluators.stepwise.evaluator import StepEvaluator
from flce.live.protocol.payload import importable_name, library_digest, site_settings
from flce.live.server.asking import SiteAsker
from flce.live.server.client_group import LiveGroup, LiveSteps
from flce.live.server.evaluators import LiveEvaluator, LiveStepEvaluator
from flce.live.server.federation import LiveFederation, Trainee
from flce.live.server.scheduler import SEEDS_AT_ONCE, LiveScheduler
from flce.models.catalogue import is_built_in
from flce.models.fingerprint import source_digest
from flce.models.stepwise.model import StepModel
from flce.scoring.metrics.metric import Metric
from flce.scoring.own_metric import make_metric
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet
from flce.settings import Settings
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training


class LiveClients(RowClients):
    kind = "live"

    def __init__(self, federation: LiveFederation, folds: Sequence[LiveFederation] = ()) -> None:
        self.federation, self._folds = federation, folds or [federation, *federation.other_folds()]
        self.names, self.schema = federation.names, federation.schema
        self.has_test = federation.test is not None or bool(federation.test_sites)
        self.could_rotate, self.explain_by = federation.could_rotate, federation.explain_by
        has_test_files = any(site.has_test_file for site in federation.descriptions.values())
        self.can_deal = self.could_rotate and not has_test_files and federation.deal is None

    def folds(self) -> list[Self]:
        return [type(self)(fold, [fold]) for fold in self._folds]

    def dealt(self, deal: Deal) -> Self:
        return type(self)(self.federation.dealt(deal))

    def undivided(self) -> Self:
        return type(self)(self.federation.undivided())

    @property
    def intake(self) -> Intake:
        return self.federation.intake

    def describe(self) -> dict[str, Any]:
        federation, untested = self.federation, np.zeros(len(self.names))
        for place, (site, _) in enumerate(federation.trainees.values()):
            first, *others = (fold.holdings[site] for fold in self._folds)
            untested[place] = max(0, first.n_rows - sum(held.n_test_rows for held in others))
        rows = dict(zip(self.names, rows_over_folds(self.training_rows(), untested), strict=True))
        facts = {"name": "live", "digest": federation.digest, "task": self.schema.task, "rows": rows}
        noisy = sorted(name for name, held in federation.holdings.items() if held.is_noisy)
        return facts | ({"noisy_clients": noisy} if noisy else {})

    def class_counts(self) -> np.ndarray | None:
        """Return the rows of each class among all that are told: training rows and test rows."""
        if not (n_classes := len(self.schema.classes)):
            return None
        held, test = self.federation.holdings.values(), self.federation.test
        counts = [np.rint(np.array(each.label_shares) * each.n_rows) for each in held if each.label_shares]
        counts += [site.summary.sums for site in self.federation.test_sites.values()]
        counts += [np.bincount(test.targets, minlength=n_classes)] if test else []
        return np.sum(counts, axis=0).astype(int) if counts else None

    def profiles(self) -> Profiles:
        """A client that withholds its counts is taken to be like the others together."""
        federation = self.federation
        held = [federation.holdings[trainee.site] for trainee in federation.trainees.values()]
        sizes = np.array([member.n_rows for member in federation.members()])
        labels = _filled([each.label_shares for each in held], sizes, n_label_groups(self.schema))
        mean_rows = _filled([each.mean_row for each in held], sizes, federation.encoding.width)
        return Profiles(sizes, labels, mean_rows)

    @property
    def has_extreme_targets(self) -> bool:
        return self.schema.task == "regression" and sites_have_extreme_targets(self.federation.descriptions)

    def summaries(self) -> Mapping[str, Description]:
        return self.federation.descriptions

    def training_rows(self) -> np.ndarray:
        return np.array([[member.n_rows for member in fold.members()] for fold in self._folds])

    def scheduler(self, settings: Settings, progress: Progress) -> LiveScheduler:
        return LiveScheduler(self.federation, settings, progress, len(self._folds) * self.n_numbers)

    def federated_evaluator(self, training: Training, settings: Settings) -> FederatedEvaluator:
        federation = self.federation
        if not is_built_in(training):
            self._check_copies(importable_name(training))
        job = make_job(self.schema, training, Execution.part_of(settings).replace(device="cpu"))
        group = LiveGroup(job, federation, self._n_games(settings), settings.engine)
        return LiveEvaluator(federation, group, self._test_set(job.own_metric))

    def step_evaluator(self, model: StepModel, training: Training, settings: Settings) -> StepEvaluator:
        extra, told = make_metric(training.metric, self.schema), site_settings(training)
        sites = SiteAsker(self.federation, told, library_digest(model), extra, self._n_games(settings))
        test_set = self._test_set(extra)
        assert test_set is not None, "A utility that needs a test set is refused without one."
        return LiveStepEvaluator(LiveSteps(model, sites), test_set, training)

    def _n_games(self, settings: Settings) -> int:
        return min(settings.repeats, SEEDS_AT_ONCE) * self.federation.n_folds

    def _test_set(self, extra: Metric | None) -> TestSet | None:
        federation = self.federation
        if federation.test:
            return ServerTestSet(self.schema, federation.test, extra)
        sites = federation.test_sites
        return SiteTestSet(self.schema, sites, federation.weighting, extra) if sites else None

    def portion(self, parts: Mapping[str, Part]) -> Self:
        """Each site takes its own portions."""
        trainees = {name: Trainee(part.holders[0], part.portion) for name, part in parts.items()}
        clients = type(self)(self.federation.view(self.federation.fold, trainees))
        sizes = clients.training_rows().min(axis=0)
        for (site, portion), n_rows in zip(trainees.values(), sizes, strict=True):
            if portion and n_rows < (fewest := self.federation.connection.limits[site].min_part_rows):
                raise InputError(
                    f"Client {site!r} trains on no fewer than {fewest:,} of its rows, and this needs "
                    f"{n_rows:,}. Raise the method's option shard-rows, or have it join with a lower "
                    "--min-part-rows."
                )
        return clients

    def tested_by_site(self) -> Self | None:
        federation = self.federation.view(self.federation.fold, self.federation.trainees)
        federation.weighting = "site"
        return type(self)(federation) if all(fold.test_sites for fold in self._folds) else None

    def for_shards(
        self, owners: Mapping[str, Sequence[str]], keep_repeats: bool
    ) -> tuple[Self, dict[str, Holder]]:
        """Sites can neither join their rows nor compare them, so each drops only its own repeats."""

        def counted(site: str) -> list[int]:
            holdings = (fold.holdings[site] for fold in self._folds)
            return [held.n_rows if keep_repeats else held.n_distinct_rows for held in holdings]

        sites = {site: owner for owner, names in owners.items() for site in sorted(names)}
        return self, {site: Holder(owner, [site], counted(site), False) for site, owner in sites.items()}

    @property
    def fewest_rows(self) -> int:
        return max(limits.min_part_rows for limits in self.federation.connection.limits.values())

    def _check_copies(self, model: str) -> None:
        """Refuse a client whose copy of a user's model is not the server's: it would train another model."""
        for name, held in self.federation.holdings.items():
            if model not in held.models:
                raise InputError(
                    f"Client {name!r} does not allow {model}. It can join with --allow-model {model}."
                )
            if held.models[model] != source_digest(resolve("model", model)):
                raise InputError(
                    f"The code of {model} at client {name!r} is not the server's. Install the same code "
                    "everywhere, and the same versions of the libraries that it uses."
                )


def _filled(rows: list[list[float] | None], sizes: np.ndarray, width: int) -> np.ndarray:
    known = [row is not None for row in rows]
    told = [row for row in rows if row is not None]
    usual = np.average(told, axis=0, weights=sizes[known]) if told else np.full(width, 1 / width)
    return np.array([usual if row is None else row for row in rows])
