"""Tuning and a comparison for each of several data sets, under one run."""

import logging
from dataclasses import dataclass

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.pipelines.comparison.leaderboard import standings_table
from flce.pipelines.comparison.run import AuditedComparison, publish_comparison, run_compare
from flce.pipelines.comparison.settings import CampaignSettings
from flce.pipelines.comparison.view import log_campaign
from flce.pipelines.estimate.open import open_inputs
from flce.pipelines.outputs.saving import surviving_a_full_disk
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.tuning.run import Tuning, publish_tuning, run_tune
from flce.settings import Settings
from flce.tracking.runs import Run

log = logging.getLogger("flce")


@dataclass
class Stage:
    """One data set's results with their runs. A step that was not finished is None."""

    tuning: tuple[Tuning, Run] | None = None
    comparison: tuple[AuditedComparison, Run] | None = None
    failure: str | None = None

    def to_dict(self) -> Values:
        steps = {"tune": self.tuning[0].summary} if self.tuning else {}
        return steps | ({"compare": self.comparison[0].to_dict()} if self.comparison else {})


def check_campaign(values: Values) -> None:
    """Refuse a mistake now, rather than after the first data set's hours."""
    take(values, Settings)
    for dataset in take(values, CampaignSettings).datasets:
        take({**values, "dataset": dataset}, DataSettings)


def run_campaign(values: Values, run: Run, progress: Progress) -> tuple[dict[str, Stage], str | None]:
    """Return the results by data set, and their ranking's link. One that fails does not stop the others."""
    output = take(values, Output).output
    stages = {name: Stage() for name in take(values, CampaignSettings).datasets}
    run.params({"datasets": list(stages)})
    for dataset, stage in stages.items():
        own = {**values, "dataset": dataset}
        try:
            with run.child(f"tune on {dataset}", "tune") as child, open_inputs(own, progress) as inputs:
                tuning = run_tune(own, inputs.subject, inputs.settings, inputs.provenance, child, progress)
                publish_tuning(tuning, child, output and output / dataset / "tune")
                stage.tuning = tuning, child
            with (
                run.child(f"compare on {dataset}", "compare") as child,
                open_inputs({**own, "tuned": True}, progress) as inputs,
            ):
                result, folder = run_compare(own, inputs, progress), output and output / dataset / "compare"
                stage.comparison = publish_comparison(result, child, folder, progress), child
        except InputError as error:
            stage.failure = str(error)
            run.error = f"{dataset} failed: {error}"
            log.warning("%s failed: %s", dataset, error)
    results = {name: stage.comparison[0] for name, stage in stages.items() if stage.comparison}
    tables = {name: (standings_table(result.comparison), result.link) for name, result in results.items()}
    failures, link = {name: stage.failure for name, stage in stages.items() if stage.failure}, run.link
    with surviving_a_full_disk(run):
        link = log_campaign(run, tables, failures)
    return stages, link
