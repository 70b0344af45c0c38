"""Checking a valuation's record against the data, the recording or the table that it came from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.replay import RecordGame, count_repeats, is_plug_in, sampling
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.settings import Settings
from flce.sources.open import open_source
from flce.valuing.runner import MethodRunner
from flce.valuing.shards import Shards

MOST_REPEATS = 4
"""The sample is spread over at most this many repeats, since each is a training job of its own."""


def check_source(
    valuation: Valuation,
    subject: object,
    settings: Settings,
    progress: Progress,
    *,
    sample: int,
    tolerance: float,
    named: str | None = None,
) -> list[Check]:
    """Check the source's digest and, if it matches, compute some of the utilities again with no cache.

    The sample is drawn afresh on each call, so that whoever made the record cannot know it.
    """
    settings, rng = settings.replace(cache=False), np.random.default_rng()
    if settings.engine == "auto" and valuation.engine == "batched":  # Another engine would round otherwise.
        settings = settings.replace(engine="batched")
    whole = open_source(subject, settings, progress)
    # A data set's name is that of its file, which the verifier's copy need not share.
    given = {key: value for key, value in whole.describe().items() if key != "name"}
    # A result that was made under the first rules states the rows of its first fold alone.
    if valuation.record.rules == 1 and whole.clients and whole.n_folds > 1:
        first_fold = whole.clients.folds()[0]
        given["rows"] = replace(whole, clients=first_fold).describe()["rows"]
        if whole.utility.reads != "test":  # Such a utility read no other fold.
            subject = first_fold
    stated = {key: valuation.data.get(key) for key in given}
    unlike = differences("valuation.json: data", stated, given)
    digest = checked("Data", "Compared with the data given.", unlike)
    options, ownership = valuation.settings["method_options"], valuation.record.ownership
    cut = partial(Shards, progress=progress, options=options, rules=valuation.record.rules)
    if ownership and not digest.problems:
        moved = differences("valuation.json: stakes", vars(ownership), vars(cut(whole).ownership))
        digest = checked("Data", "Compared with the data given, and cut into shards again.", moved)
    if digest.problems:
        return [digest, Check("Retraining", "not checked", "The data given is not what was valued.")]

    if noisy := given.get("noisy_clients"):
        reason = f"Training cannot be repeated, since these clients add secret noise: {', '.join(noisy)}."
        return [digest, Check("Retraining", "not checked", reason)]
    repeats = rng.permutation(count_repeats(valuation)).tolist()
    if valuation.record.from_rounds:
        if is_plug_in(valuation):
            if not named:
                reason = "That runs the method: name it with --method."
                return [digest, Check("Retraining", "not checked", reason)]
            valuation = replace(valuation, method=named)
        runner = MethodRunner(subject, settings.for_repeat(repeats[0]), progress)
        return [digest, _rescore(valuation, runner, repeats[0], tolerance)]
    repeats = repeats[: min(MOST_REPEATS, sample)]

    def train_again(repeat: int, share: np.ndarray) -> tuple[list[str], int]:
        record = RecordGame(valuation, repeat)
        sizes = record.coalitions.sum(axis=1)
        ends = (sizes == 0) | (sizes == record.n_clients)
        others = rng.permutation(np.flatnonzero(~ends))[: len(share) - 1]
        coalitions = record.coalitions[np.append(np.flatnonzero(ends), others)]
        own = open_source(subject, settings.for_repeat(repeat), progress)
        game = (cut(own).source if ownership else own).game()
        utilities = game(coalitions[:, [record.clients.index(client) for client in game.clients]])
        gaps = _gaps(record, coalitions, utilities, tolerance, f" in repeat {repeat}" * (len(repeats) > 1))
        return list(gaps), int(coalitions.any(axis=1).sum())

    shares = np.array_split(range(sample), len(repeats))
    jobs = [partial(train_again, *pair) for pair in zip(repeats, shares, strict=True)]
    results = whole.scheduler.alongside(jobs)
    problems, count = [gap for gaps, _ in results for gap in gaps], sum(count for _, count in results)
    detail = f"Computed {count:,} of {valuation.evaluations:,} coalitions again, at random and with no cache."
    if problems and valuation.engine and valuation.trained < valuation.evaluations:
        detail += " Some came from a cache, which another engine may have filled: try --engine."
    return [digest, checked("Retraining", detail, problems)]


def _rescore(valuation: Valuation, runner: MethodRunner, repeat: int, tolerance: float) -> Check:
    """Run a gradient-reuse method again in full: even a sample of rounds needs the whole training."""
    logged = valuation.settings
    seed = sampling(valuation, repeat).seed
    again = runner.value(
        valuation.method, budget=logged["budget"], options=logged["method_options"], seed=seed
    )
    columns = [list(again.contributions).index(client) for client in valuation.contributions]
    rounds, utilities = again.record.columns["round"], again.record.columns["utility"]
    problems: list[str] = []
    for number in np.unique(rounds).tolist():
        coalitions = again.record.coalitions[rounds == number][:, columns]
        where = f" in round {number}" * (number > 0)
        record = RecordGame(valuation, repeat, number)
        problems += _gaps(record, coalitions, utilities[rounds == number], tolerance, where)
    if logged["repeats"] == 1:
        curves = valuation.record.curve, again.record.curve
        problems += differences("valuation.json: curve", *curves, tolerance)
    if valuation.diagnostics.get("replayable") is False:  # So no other check has recomputed them.
        by_repeat = valuation.record.by_repeat
        stated = list(valuation.contributions.values()) if by_repeat is None else by_repeat[repeat]
        found = [again.contributions[client] for client in valuation.contributions]
        problems += differences("valuation.json: contributions", stated, found, tolerance)
        if by_repeat is not None:
            stated, mean = list(valuation.contributions.values()), by_repeat.mean(axis=0)
            problems += differences("valuation.json: contributions", stated, mean, tolerance)
    which = f" of repeat {repeat}" * (logged["repeats"] > 1)
    models = f"{len(rounds):,} logged" if len(rounds) else f"{again.evaluations:,}"
    return checked("Retraining", f"Rebuilt and scored all {models} models{which} again.", problems)


def _gaps(
    record: RecordGame, coalitions: np.ndarray, utilities: np.ndarray, tolerance: float, where: str
) -> Iterator[str]:
    logged = record(coalitions)
    for row in np.flatnonzero(~(np.abs(logged - utilities) <= tolerance * np.maximum(np.abs(utilities), 1))):
        yield (
            f"utilities.parquet: the utility of {{{', '.join(record.members(coalitions[row]))}}}{where} is "
            f"{logged[row]:.8g}, but comes out as {utilities[row]:.8g}."
        )
