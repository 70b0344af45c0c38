"""Measuring, beside a valuation's first seeds, the few coalitions that its advice rests on."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from flce.core.advice import Admission, BetterFederation, Choice, Ranged
from flce.core.errors import InputError, choose
from flce.core.features import Need
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.estimators.subsets import all_coalitions
from flce.settings import Settings
from flce.sources.source import Source
from flce.valuing.advice.contrasts import Contrasts, padded, scores_with_noise
from flce.valuing.advice.more_data import forecast, measure_doubling
from flce.valuing.advice.own_rows import scores_on_own_rows
from flce.valuing.one_run import count_coalitions
from flce.valuing.repeats import FOLDS_ALLOWANCE
from flce.valuing.runner import named_method, reads_rounds

FEWEST_SEEDS, MOST_SEEDS = 4, 8
"""Advice is measured on so many of the seeds, if the valuation has them."""
MINUTES = 2
"""Advice that was not asked for takes at most this much work on a usual core."""
MOST_MEMBERS = 50
"""More get advice only if it is asked for."""
ALL_ON_OWN_ROWS, ALL_IF_EXACT = 4, 12
"""Up to so many members every coalition is a candidate: on own rows, and overall if it is trained anyway."""

log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class _Measures:
    """One seed's scores with their noise."""

    overall: np.ndarray
    """Of the candidates, on all test rows."""
    own: dict[str, np.ndarray]
    """By member, the same on its own test rows."""
    doubling: dict[str, np.ndarray]
    """By member, as `measure_doubling` gives it."""


def candidates(n: int, *, every: bool) -> np.ndarray:
    """Return all members, all but each one, each one alone and, with `every`, the other coalitions."""
    alone = np.eye(n, dtype=bool)
    between = [each for each in all_coalitions(n) if 1 < each.sum() < n - 1] if every else []
    return np.vstack([np.ones(n, bool), ~alone, alone, *between])


class Adviser:
    def __init__(self, source: Source, settings: Settings) -> None:
        """`source` is that of the first seed. What was asked for and cannot be given is refused here."""
        self._names, self._settings, n = source.names, settings, len(source.names)
        method = None if settings.method == "auto" else named_method(settings.method, settings.method_options)
        self._is_shapley = method is None or method.traits.scheme == "shapley"
        self._is_asked = bool(settings.more_data or settings.applicant or settings.given().get("advice"))
        self._measured: dict[int, _Measures] = {}
        self._n_seeds = 0
        if settings.applicant:
            choose("applicant", settings.applicant, dict.fromkeys(self._names))
        has_scores = source.offers(Need.COALITIONS) and source.utility.reads in ("test", "game")
        if n < 2 or not has_scores or reads_rounds(source, settings.method):
            if self._is_asked:
                raise InputError(
                    "Advice needs two clients or more, and the scores of coalitions' own models. Use a test "
                    "metric, and a method such as shapley."
                )
        elif self._is_asked or (settings.gives_advice and n <= MOST_MEMBERS):
            budget = settings.budget or source.default_budget()
            if method:
                count = count_coalitions(method, n, budget)
            else:
                count = min(2**n - 1, settings.budget or source.game().affordable)
            is_exact = count >= 2**n - 1 and not (method and method.traits.cuts_shards)
            self._on_own_rows = candidates(n, every=n <= ALL_ON_OWN_ROWS)
            self._overall = candidates(n, every=n <= (ALL_IF_EXACT if is_exact else ALL_ON_OWN_ROWS))
            if source.table:  # It has no test rows to choose by, so only `loss_without` can be given.
                self._overall = self._overall[: 1 + n]
            self._n_seeds = self._affordable_seeds(source, count, len(self._on_own_rows) * (2 - is_exact))

    def measure(self, source: Source) -> None:
        """Call it with each seed's source, alongside its valuation, so that live sites are asked once."""
        repeat = self._settings.repeat_of(source.settings.seed)
        if repeat >= self._n_seeds or repeat in self._measured:
            return
        tasks = (
            lambda: scores_with_noise(source.game(), self._overall),
            lambda: scores_on_own_rows(source, self._on_own_rows),
            lambda: measure_doubling(source) if self._settings.more_data else {},
        )
        try:
            self._measured[repeat] = _Measures(*source.scheduler.alongside(tasks))
        except InputError as error:  # The method itself may never need the coalition that failed.
            if not source.table:  # A table need not list these coalitions.
                if self._is_asked:
                    raise
                log.info("The report's advice is left out. %s", error)
            self._n_seeds = 0

    def advise(self, valuation: Valuation) -> Valuation:
        """Add the advice that the measures give."""
        if not (self._n_seeds and self._measured):
            return valuation
        names, n, overall = self._names, len(self._names), self._contrasts([m.overall for m in self._seeds])
        losses = overall[0] - overall[np.arange(1, 1 + n)]
        own = self._by_member([each.own for each in self._seeds])
        pairs = {member: scores[[1 + n + names.index(member), 0]] for member, scores in own.items()}
        better = None
        if overall.can_be_halved:
            by_member = {
                member: self._choose(scores, self._on_own_rows, self._on_own_rows[:, names.index(member)])
                for member, scores in own.items()
                if scores.can_be_halved
            }
            best = self._choose(overall, self._overall, np.ones(len(self._overall), bool))
            better = BetterFederation(overall=best, by_member=by_member)
        values = valuation.contributions if self._is_shapley else None
        doubling = self._by_member([each.doubling for each in self._seeds])
        return replace(
            valuation,
            loss_without=dict(zip(names, losses.ranged(), strict=True)),
            alone_and_together={member: pair.values.tolist() for member, pair in pairs.items()} or None,
            gain_over_alone={member: (pair[1] - pair[0]).ranged()[0] for member, pair in pairs.items()}
            or None,
            better_federation=better,
            more_data={name: forecast(each, name, values) for name, each in doubling.items()} or None,
        )

    def admission(self, before: Valuation, after: Valuation) -> Admission:
        """Compare the valuation without the applicant with the one that has it, and has been advised on."""
        name, own = str(self._settings.applicant), self._by_member([each.own for each in self._seeds])
        if not after.loss_without:
            raise InputError(
                "--applicant needs the utility of all clients but each one. Add those to the table."
            )
        without, gain = 1 + self._names.index(name), after.loss_without[name]
        return Admission(
            name=name,
            score_before=after.grand_utility - gain[0],
            score_after=after.grand_utility,
            gain=gain,
            gain_by_member={
                m: (scores[0] - scores[without]).ranged()[0] for m, scores in own.items() if m != name
            },
            shares_before=_ranged_shares(before),
            shares_after=_ranged_shares(after),
        )

    @property
    def _seeds(self) -> list[_Measures]:
        return [self._measured[repeat] for repeat in sorted(self._measured)]

    def _affordable_seeds(self, source: Source, count: int, extra: int) -> int:
        """Return on how many seeds to measure. In a game, the method needs `count` coalitions, and the
        advice `extra` more.
        """
        if not source.learners:
            return 1
        learner, n_folds = source.learners[0], source.n_folds
        n_seeds = min(MOST_SEEDS, int(MINUTES * learner.evaluator.models_a_minute / extra / n_folds))
        if self._is_asked:
            return max(n_seeds, FEWEST_SEEDS)
        n_first = min(self._settings.repeats, FEWEST_SEEDS)
        games = source.scheduler.most_games(count + extra, learner.scores)
        if n_seeds < n_first or games < n_folds * self._settings.repeats:
            log.info("The report's advice is left out, since it would take much more work. --advice adds it.")
            return 0
        return n_seeds

    def _contrasts(self, by_seed: list[np.ndarray]) -> Contrasts:
        return Contrasts(padded(by_seed), FOLDS_ALLOWANCE if self._settings.dealt_folds else 1)

    def _by_member(self, by_seed: list[dict[str, np.ndarray]]) -> dict[str, Contrasts]:
        found = {member: [each[member] for each in by_seed if member in each] for member in self._names}
        return {member: self._contrasts(own) for member, own in found.items() if own}

    def _choose(self, scores: Contrasts, coalitions: np.ndarray, allowed: np.ndarray) -> Choice:
        """The best of many is flattered by the rows that chose it, so other rows say what it gains.

        Of two that gain alike, the surer one is chosen. One seed cannot tell a gain from luck in training.
        """
        choosing, judging = (scores - scores[0]).halves()
        best = int(np.where(allowed, choosing.values - choosing.margins / 2, -np.inf).argmax())
        (gain,) = judging[best].ranged()
        members = [name for name, is_in in zip(self._names, coalitions[best], strict=True) if is_in]
        return Choice(members=members, gain=gain, advised=gain[1] > 0 and len(scores.by_seed) > 1)


def _ranged_shares(valuation: Valuation) -> dict[str, Ranged]:
    values = np.array([*valuation.contributions.values()])
    shares = pot_shares(values, valuation.grand_utility > valuation.empty_utility).tolist()
    ends = valuation.uncertainty["shares"] if valuation.uncertainty else {}
    pairs = zip(valuation.contributions, shares, strict=True)
    return {client: [share, *ends.get(client, (share, share))] for client, share in pairs}
