"""Tuning and a comparison for each of several data sets, under one run."""

import logging

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.data.settings import DataSettings
from flce.pipelines.comparison.settings import CampaignSettings
from flce.pipelines.inputs import Output, open_inputs
from flce.pipelines.outcome import Outcome
from flce.pipelines.parsing import Values, take
from flce.pipelines.summary import show_link
from flce.pipelines.terminal import out
from flce.tracking.runs import Run
from flce.valuing.settings import Settings

log = logging.getLogger("flce")


def check_campaign(values: Values, progress: Progress) -> tuple[str, ...]:
    """Refuse a mistake now, rather than after the first data set's hours."""
    take(values, Settings)
    datasets = take(values, CampaignSettings).datasets
    for dataset in datasets:
        take({**values, "dataset": dataset}, DataSettings)
    return datasets


def run_campaign(values: Values, datasets: tuple[str, ...], run: Run, progress: Progress) -> Outcome:
    from flce.pipelines.comparison.run import run_compare
    from flce.pipelines.tuning.run import run_tune

    output = take(values, Output).output
    outcomes: dict[str, dict[str, Outcome]] = {dataset: {} for dataset in datasets}
    failures = {}
    run.params({"datasets": datasets})
    for dataset in datasets:
        try:
            for step, work in (("tune", run_tune), ("compare", run_compare)):
                own = {**values, "dataset": dataset, "tuned": step == "compare"}
                own |= {"output": output / dataset / step} if output else {}
                with run.child(f"{step} on {dataset}", step) as child:
                    outcomes[dataset][step] = work(own, open_inputs(own, progress), child, progress)
        except InputError as error:
            failures[dataset] = str(error)
            log.warning("%s failed: %s", dataset, error)

    def show() -> None:
        for dataset, steps in outcomes.items():
            for step, outcome in steps.items():
                out.print(f"{step} on {dataset}\n", style="bold")
                outcome.show()
                out.print()
        for dataset, message in failures.items():
            out.print(f"{dataset} failed: {message}")
        show_link(run, run.link, "Campaign")

    results = {dataset: {step: o.json for step, o in steps.items()} for dataset, steps in outcomes.items()}
    unsaved = " ".join(o.unsaved for steps in outcomes.values() for o in steps.values() if o.unsaved)
    return Outcome({"datasets": results, "failures": failures}, show, 1 if failures else 0, unsaved or None)
