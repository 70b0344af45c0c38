"""What the server can ask of one fold's sites about a stack of models, whatever kind of model they are."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flce.data.split.portions import Portion
from flce.live.protocol.messages import Action, StackTask
from flce.live.protocol.payload import site_metric
from flce.live.server.connection import malformed
from flce.live.server.federation import LiveFederation
from flce.live.server.questions import Question, Results
from flce.models.stepwise.model import Parts, Shapes
from flce.scoring.metrics.metric import Metric
from flce.scoring.sites.histograms import n_bins
from flce.scoring.sites.report import Report, ReportForm, site_metrics

CHUNK_BYTES = 2**30
"""All clients' stacks of one round together, over all the seeds that share it."""
STACK_BYTES = 2**28
"""The same for one client."""


class SiteAsker:
    def __init__(
        self, federation: LiveFederation, settings: str, layout: str, extra: Metric | None, n_games: int
    ) -> None:
        """`settings` and `layout` go into each task. `n_games` seeds and folds share each message."""
        self.federation, self._extra, self._n_games = federation, extra, n_games
        self.members = sorted(federation.members(), key=lambda member: (member.digest, member.name))
        self._names = [member.name for member in self.members]
        self._details: dict[str, Any] = {"training": settings, "layout": layout, "metric": site_metric(extra)}
        self._details |= {
            "deal": federation.deal,
            "fold": federation.fold,
            "is_joint": federation.is_undivided,
        }

    def capacity(self, model_bytes: int) -> int:
        """Return how many models fit in a message, and their reports in its reply."""
        federation, schema = self.federation, self.federation.schema
        n_parts = max(Counter(trainee.site for trainee in federation.trainees.values()).values())
        room = min(STACK_BYTES // n_parts, CHUNK_BYTES // len(self.members)) // self._n_games
        numbers = [schema.n_outputs * 2 * n_bins(schema)]
        for site in federation.test_sites.values():
            form = ReportForm(schema, site_metrics(schema, self._extra), in_detail=True, has_sums=True)
            numbers.append(sum(math.prod(shape) for _, shape in form.shapes(site).values()))
        return max(1, room // max(model_bytes, 4 * max(numbers)))

    def train(
        self, models: np.ndarray, members: np.ndarray, number: int, expected: Shapes
    ) -> Iterator[tuple[int, np.ndarray, Parts]]:
        """Yield each client's position, the coalitions that hold it, and what it sends for each of them."""
        rows = {name: np.flatnonzero(column) for name, column in zip(self._names, members.T, strict=True)}
        results = self._put_to_members("train", models, rows, expected, round=number)
        return (
            (place, rows[name], results[name]) for place, name in enumerate(self._names) if len(rows[name])
        )

    def reports(self, models: np.ndarray, form: ReportForm) -> dict[str, Report]:
        sites = self.federation.test_sites
        task = self._task("report", sums=form.has_sums, in_detail=form.in_detail)
        reports = self._put_to_all(task, models, {name: form.shapes(site) for name, site in sites.items()})
        for name, report in reports.items():
            if not form.counts_add_up(report, sites[name]):
                self.federation.connection.reject(name)
                raise malformed(name, "its counts do not add up to its test rows")
        return reports

    def order_test_rows(self, models: np.ndarray) -> dict[str, np.ndarray]:
        expected = {name: {"orders": ("float64", ())} for name in self.federation.test_sites}
        results = self._put_to_all(self._task("order-test"), models, expected)
        return {name: parts["orders"] for name, parts in results.items()}

    def order_training_rows(self, model: np.ndarray) -> np.ndarray:
        rows = dict.fromkeys(self._names, np.arange(1))
        results = self._put_to_members("order-training", model[None], rows, {"orders": ("float64", (2,))})
        return np.concatenate([results[name]["orders"] for name in self._names])

    def _task(self, action: Action, **details: Any) -> StackTask:
        return StackTask.model_validate({"action": action, **self._details, **details})

    def _put_to_all(self, task: StackTask, models: np.ndarray, expected: Mapping[str, Shapes]) -> Results:
        """Put the same models to each client that a reply is expected from."""
        rows = dict.fromkeys(expected, np.arange(len(models)))
        return self.federation.lockstep.ask([Question(task, models, rows, expected)])[0]

    def _put_to_members(
        self,
        action: Action,
        models: np.ndarray,
        rows: Mapping[str, np.ndarray],
        expected: Shapes,
        **details: Any,
    ) -> Results:
        """Ask about training rows, by member. A site answers for each of its portions on its own."""
        by_portion: dict[Portion, dict[str, str]] = defaultdict(dict)
        for name in (name for name in rows if len(rows[name])):
            site, portion = self.federation.trainees[name]
            by_portion[portion][site] = name
        questions = [
            Question(
                self._task(action, portion=portion, **details),
                models,
                {site: rows[name] for site, name in members.items()},
                dict.fromkeys(members, expected),
            )
            for portion, members in by_portion.items()
        ]
        answers = zip(by_portion.values(), self.federation.lockstep.ask(questions), strict=True)
        return {name: results[site] for members, results in answers for site, name in members.items()}
