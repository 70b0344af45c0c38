"""The server's side of self-scoring under SecAgg+: after each secure sum, collect the clients' scores."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from flce.core.errors import InputError
from flce.extensions.secure_scores.flower_mod import MODEL, QUERY, ROUND, SCORES, Score, check_score
from flce.extensions.secure_scores.reports import Reports
from flce.recording.node_names import NAME_KEY, NodeNames

if TYPE_CHECKING:
    from flce.core.valuation import Valuation

log = logging.getLogger("flce")

LARGEST_SCORE = 1e100
"""Beyond this a report counts as infinite, since sums of such numbers could overflow."""
SAME_SCORE = 1e-3
"""A client's score of the global model may differ from the server's by this share, as on other hardware."""


class SelfScoringWorkflow:
    """Flower's `SecAggPlusWorkflow`, with one more exchange a round in which clients score their updates.

    Pass it to `DefaultWorkflow` as `fit_workflow`, and call `valuation` afterwards. Clients need
    `self_scoring_mod`. Training does not change.

    Args:
        workflow: The `SecAggPlusWorkflow`. Its `timeout` applies to the scores too.
        score: Scores a model's arrays on the shared test set, as the clients' does. More is better.
        utility: What results call that score.
        names: Clients' names by node id. They win over the names that clients send.
    """

    def __init__(
        self,
        workflow: Callable[[Any, Any], None],
        score: Score,
        *,
        utility: str = "score",
        names: Mapping[int | str, str] | None = None,
    ) -> None:
        from flwr.server.workflow import SecAggPlusWorkflow

        if not isinstance(workflow, SecAggPlusWorkflow):
            raise InputError(
                f"{workflow!r} is not a SecAggPlusWorkflow. Pass an instance, such as "
                "SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2)."
            )
        check_score(score)
        self._workflow, self._score, self._utility, self._names = workflow, score, utility, NodeNames(names)
        self._rounds: list[_Round] = []
        self._stopped: str | None = None
        self._seconds = 0.0

    def __call__(self, grid: Any, context: Any) -> None:
        """Run one round. A `score` that fails raises before the first; later, only the scoring stops."""
        start = _global_model(context)
        if not self._rounds:
            self._score_global(start)
        watched = context.strategy = _WatchedStrategy(context.strategy)
        try:
            self._workflow(grid, context)
        finally:
            context.strategy = watched.strategy
        if self._stopped:
            return
        started = time.perf_counter()
        try:
            self._rounds.append(self._score_round(grid, watched, start, _global_model(context)))
        except Exception as error:  # A failed valuation must not cost the consortium its training.
            self._stopped = f"Scoring stopped in round {len(self._rounds) + 1}: {error}"
            log.error("%s Training goes on.", self._stopped)
        self._seconds += time.perf_counter() - started

    def valuation(self, method: str = "fair-private", **options: Any) -> Valuation:
        """Value the rounds so far by fair-private or everybody-else, with that method's options."""
        from flce.extensions.secure_scores.methods import NOT_AVERAGED
        from flce.extensions.secure_scores.valuation import value_self_reported  # It imports pandas.

        if not any(round_.scores for round_ in self._rounds):
            raise InputError(
                "No client has reported its scores, so there is nothing to value. Run the workflow first, "
                "with self_scoring_mod on every client. If it has run, its warnings say what went wrong."
            )
        clients = sorted({name for round_ in self._rounds for name in (*round_.scores, *round_.unreported)})
        reports = [round_.reports(clients) for round_ in self._rounds]
        valuation = value_self_reported(
            clients, reports, method, options, utility=self._utility, seconds=self._seconds
        )
        faults = {
            "missing_reports": _list_rounds([round_.unreported for round_ in self._rounds]),
            "dropped_out": _list_rounds([round_.dropped for round_ in self._rounds]),
            "stopped": self._stopped,
        }
        if faults["missing_reports"]:
            log.warning(
                "These clients trained, but get nothing for the rounds in which they sent no usable scores: "
                "%s. Settle that with them before you pay.",
                faults["missing_reports"],
            )
        if self._stopped:
            log.warning("Only the first %d rounds are valued. %s", len(self._rounds), self._stopped)
        for number in [n for n, round_ in enumerate(self._rounds, 1) if not round_.is_averaged][:1]:
            log.warning(NOT_AVERAGED, number)
        found = {name: text for name, text in faults.items() if text}
        return replace(valuation, diagnostics=valuation.diagnostics | found)

    def _score_round(
        self, grid: Any, watched: _WatchedStrategy, start: list[np.ndarray], end: list[np.ndarray]
    ) -> _Round:
        number = len(self._rounds) + 1
        round_ = _Round(self._score_global(start), self._score_global(end))
        if not watched.summed:
            log.warning("Round %d made no new model, so nobody is credited for it.", number)
            return round_
        round_.is_averaged = _same_model(end, watched.mean)
        names = self._names.assign({str(n): fit.metrics.get(NAME_KEY) for n, fit in watched.summed.items()})
        round_.dropped = [self._names.last_known(str(n)) for n in watched.sampled if n not in watched.summed]
        for name in round_.dropped:
            log.warning(
                "%r dropped out of round %d. Its update is not in the sum, and earns 0.", name, number
            )
        replies = self._ask(grid, watched, end)
        for node in sorted(watched.summed, key=lambda node: names[str(node)]):
            name = names[str(node)]
            try:
                round_.scores[name] = _read_scores(replies.get(node), round_.after)
            except InputError as problem:
                round_.unreported.append(name)
                log.warning("%r trained in round %d, but gets nothing for it: %s", name, number, problem)
        return round_

    def _ask(self, grid: Any, watched: _WatchedStrategy, model: list[np.ndarray]) -> dict[int, Any]:
        """Ask the nodes whose updates are in the sum for their scores, and return the replies by node."""
        from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

        total = ConfigRecord({"total-rows": sum(fit.num_examples for fit in watched.summed.values())})
        content = RecordDict({MODEL: ArrayRecord(model), ROUND: total})
        requests = [
            Message(content, dst_node_id=node, message_type=QUERY, group_id=str(watched.server_round))
            for node in watched.summed
        ]
        replies = grid.send_and_receive(requests, timeout=self._workflow.timeout)
        return {reply.metadata.src_node_id: reply for reply in replies}

    def _score_global(self, model: list[np.ndarray]) -> float:
        score = float(self._score([array.copy() for array in model]))
        if not math.isfinite(score):
            raise InputError(
                f"The global model's score is {score}. Check `score`, or lower the learning rate."
            )
        return score


@dataclass
class _Round:
    before: float
    after: float
    scores: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By client: v(w + u) and v(W − u)."""
    unreported: list[str] = field(default_factory=list)
    """Clients whose updates are in the sum, but who sent no usable scores."""
    dropped: list[str] = field(default_factory=list)
    """Clients that were asked to train, but whose updates are not in the sum."""
    is_averaged: bool = True

    def reports(self, clients: list[str]) -> Reports:
        positions = np.array([clients.index(name) for name in self.scores], dtype=int)
        alone, without = np.array(list(self.scores.values())).reshape(-1, 2).T
        return Reports(positions, self.before, self.after, alone, without)


class _WatchedStrategy:
    """Stands in for the strategy during one round, to see who was sampled and whose updates were summed."""

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self.server_round = 0
        self.sampled: list[int] = []
        self.summed: dict[int, Any] = {}
        """Flower's FitRes by node, if the round made a model."""
        self.mean: list[np.ndarray] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.strategy, name)

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        instructions = self.strategy.configure_fit(server_round, parameters, client_manager)
        self.server_round, self.sampled = server_round, [proxy.node_id for proxy, _ in instructions]
        return instructions

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        from flwr.common import parameters_to_ndarrays

        summed = {proxy.node_id: fit for proxy, fit in results if fit.num_examples > 0}
        self.mean = parameters_to_ndarrays(results[0][1].parameters)  # Every result holds the secure mean.
        model, metrics = self.strategy.aggregate_fit(server_round, results, failures)
        self.summed = summed if model else {}
        return model, metrics


def _global_model(context: Any) -> list[np.ndarray]:
    from flwr.common import parameters_to_ndarrays
    from flwr.compat.common.recorddict_compat import arrayrecord_to_parameters
    from flwr.server.workflow.constant import MAIN_PARAMS_RECORD

    record = context.state.array_records[MAIN_PARAMS_RECORD]
    return parameters_to_ndarrays(arrayrecord_to_parameters(record, keep_input=True))


def _same_model(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    return all(np.allclose(a, b, atol=1e-6) for a, b in zip(first, second, strict=True))


def _read_scores(reply: Any, after: float) -> tuple[float, float]:
    """Return a client's two scores, or raise with the reason why they cannot be used."""
    if reply is None:
        raise InputError("it sent no scores in time.")
    if reply.has_error():
        raise InputError(f"it failed to score, or lacks self_scoring_mod ({reply.error.reason!r:.300}).")
    record = reply.content.metric_records.get(SCORES, {})
    alone, without, its_after = scores = [record.get(key) for key in ("alone", "without", "after")]
    if not all(isinstance(score, int | float) and abs(score) < LARGEST_SCORE for score in scores):
        raise InputError(f"its scores are missing or not finite ({scores!r:.100}).")
    if not math.isclose(its_after, after, rel_tol=SAME_SCORE, abs_tol=1e-6):
        raise InputError(
            f"it scores the global model {its_after:.6g}, and the server {after:.6g}. Give both the same "
            "`score` and test set, with nothing random in it, such as dropout."
        )
    return float(alone), float(without)


def _list_rounds(names_by_round: list[list[str]]) -> str:
    """Return text such as "'North' in round 2, 5; 'South' in round 3"."""
    numbers: dict[str, list[str]] = {}
    for number, names in enumerate(names_by_round, 1):
        for name in names:
            numbers.setdefault(name, []).append(str(number))
    return "; ".join(
        f"{name!r} in round{'s' * (len(own) > 1)} {', '.join(own)}" for name, own in sorted(numbers.items())
    )
