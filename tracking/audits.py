"""Payouts and flags in MLflow, and what a run says beside what its files say it should."""

from collections import defaultdict
from typing import Any

from flce.audit.stored import Audit
from flce.core.valuation import Valuation
from flce.tracking.runs import Run
from flce.tracking.store import Store
from flce.tracking.valuations import log_valuation

PER_CLIENT = ("contribution/", "contribution_", "payout/", "withheld/", "half_rows/", "by_round/")
"""Metrics that must follow from the files. Only an earlier release's runs have `half_rows`."""


def log_audit(run: Run, audit: Audit) -> None:
    """The fingerprint is a parameter, because MLflow lets nobody change one."""
    facts = {"pot": audit.pot, "currency": audit.currency, "fingerprint": audit.fingerprint}
    run.params({name: value for name, value in facts.items() if value}, "audit")
    payouts = audit.payouts or {}
    run.metrics({client: float(amount) for client, amount in payouts.items()}, "payout")
    if audit.withheld is not None:  # Every client is named, so that the keys are those of the payouts.
        run.metrics({client: float(audit.withheld.get(client, 0)) for client in payouts}, "withheld")
    if audit.withheld:
        run.params({"withheld_because": audit.withheld_because}, "audit")
    if audit.flags is not None:
        run.metrics({"flagged_clients": len({flag.client for flag in audit.flags})}, "audit")


class _DryRun(Run):
    """Keeps what would be logged."""

    def __init__(self) -> None:
        super().__init__()
        self.logged: dict[str, Any] = defaultdict(list)

    @property
    def id(self) -> str:
        return "dry run"

    def _call(self, method: str, *args: Any, **kwargs: Any) -> None:
        self.logged.update((param.key, param.value) for param in kwargs.get("params", ()))
        for point in kwargs.get("metrics", ()):
            self.logged[point.key].append(point.value)


def logged_and_expected(
    run_id: str, valuation: Valuation, audit: Audit | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a run's parameters and metrics, and what this valuation would log under the same keys.

    A metric is its whole history, since logging another value is how one is changed.
    """
    client, dry_run = Store().client, _DryRun()
    log_valuation(dry_run, valuation)
    log_audit(dry_run, audit or Audit())
    data, expected = client.get_run(run_id).data, dry_run.logged
    logged: dict[str, Any] = {k: v for k, v in data.params.items() if k in expected or k.startswith("audit.")}
    for key in data.metrics:
        if key in expected or key.startswith(PER_CLIENT):
            # A retried request logs a point twice, which changes nothing.
            points = sorted({(point.step, point.value) for point in client.get_metric_history(run_id, key)})
            logged[key] = [value for _, value in points]
    return logged, {key: expected.get(key) for key in logged}
