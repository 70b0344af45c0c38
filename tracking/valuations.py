"""A valuation in MLflow: its settings and figures to search and chart by, and its files to keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from flce.core.errors import InputError
from flce.core.valuation import Valuation
from flce.tracking.runs import Run
from flce.tracking.store import Store

# Metric points are slow to log. utilities.parquet and valuation.json always hold everything.
MOST_POINTS = 2_048


def log_valuation(run: Run, valuation: Valuation, *, series: bool = True) -> None:
    """Without `series`, the long stepped metrics are left to the files."""
    record, contributions = valuation.record, valuation.contributions
    run.params({**valuation.settings, "engine": valuation.engine})
    run.params({"fit_to_pay": valuation.fit_to_pay}, "result")
    data = {name: value for name, value in valuation.data.items() if name != "rows"}
    run.params(data | {"clients": len(contributions)}, "data")
    if data["digest"]:
        run.dataset(data["name"], data["digest"])
    run.metrics({"grand": valuation.grand_utility, "empty": valuation.empty_utility}, "utility")
    costs = ("evaluations", "trained", "seconds", "cold_seconds")
    run.metrics({name: getattr(valuation, name) for name in costs}, "cost")
    if traffic := valuation.traffic:
        run.metrics({"exchanges": traffic["exchanges"]}, "cost")
        for cost in ("bytes_to_client", "bytes_from_client"):
            run.metrics({client: costs[cost] for client, costs in traffic["clients"].items()}, cost)
    run.metrics(valuation.diagnostics, "diagnostics")
    run.metrics(contributions, "contribution")
    for i, end in enumerate(("contribution_low", "contribution_high")):
        run.metrics({client: ends[i] for client, ends in (valuation.intervals or {}).items()}, end)
    run.series({"contributions": contributions.values()}, "curve")
    run.params(valuation.test_set or {}, "test_set")
    if uncertainty := valuation.uncertainty:
        run.metrics({"precision": uncertainty["precision"], **uncertainty["counted"]}, "uncertainty")
        if uncertainty["warnings"]:
            run.params({"warnings": " ".join(uncertainty["warnings"])}, "uncertainty")
    for name in ("gain_over_alone", "loss_without"):
        run.metrics({client: ends[0] for client, ends in (getattr(valuation, name) or {}).items()}, name)
    run.metrics(
        {client: each["score"][0] for client, each in (valuation.more_data or {}).items()}, "more_data"
    )
    if not series:
        return
    run.series({"evaluations": record.columns["utility"][:MOST_POINTS]}, "utility")
    run.series({name: scores[:MOST_POINTS] for name, scores in record.curve.items()}, "learning")
    if record.by_round is not None:
        rounds = record.by_round[: max(1, 4 * MOST_POINTS // len(contributions))]
        first = valuation.diagnostics.get("first_round", 1)
        run.series(dict(zip(contributions, rounds.T, strict=True)), "by_round", first_step=first)


@contextmanager
def downloaded(run_id: str) -> Iterator[Path]:
    """Yield a temporary folder that holds a run's artifacts."""
    store = Store()
    with TemporaryDirectory() as folder:
        try:
            store.client.download_artifacts(run_id, "", folder)
        except Exception as error:
            cause = store.describe(error)
            raise InputError(f"Cannot read the run {run_id} from {store.label}: {cause}.") from None
        yield Path(folder)
