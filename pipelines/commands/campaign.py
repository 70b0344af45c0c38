"""flce campaign"""

from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.data.settings import TableSettings
from flce.pipelines.comparison.settings import CampaignSettings, CompareSettings
from flce.pipelines.estimate.settings import ADVICE
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.pipelines.tuning.settings import TuneSettings
from flce.settings import MethodSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.settings import GameSettings

ONE_DATA_SET = {*TableSettings.model_fields, "dataset", "data", "test", "client_test"}


@command(
    {
        "Data": [CampaignSettings, DataSettings],
        "Tuning": [TuneSettings, Training],
        "Comparison": [CompareSettings, MethodSettings, GameSettings],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={*ONE_DATA_SET, "method", "utility_options", "owners", *ADVICE},
    common={
        "Options": "datasets clients partition trials methods budget seeds output experiment json_ config"
    },
)
def campaign(values: Values) -> int:
    """Tune, and then compare methods with the tuned settings, on each of several data sets."""
    from flce.pipelines.comparison.campaign import check_campaign, run_campaign
    from flce.pipelines.outputs.folders import check_output
    from flce.pipelines.terminal.comparisons import show_comparison
    from flce.pipelines.terminal.console import out, progress_bar, show_link
    from flce.pipelines.terminal.jobs import print_result, tracked
    from flce.pipelines.terminal.tunings import show_tuning

    check_output(take(values, Output).output)
    check_campaign(values)
    with progress_bar() as progress, tracked("campaign", "campaign", values) as run:
        stages, link = run_campaign(values, run, progress)
    failures = {dataset: stage.failure for dataset, stage in stages.items() if stage.failure}

    def show() -> None:
        for dataset, stage in stages.items():
            if stage.tuning:
                out.print(f"tune on {dataset}\n", style="bold")
                show_tuning(*stage.tuning)
                out.print()
            if stage.comparison:
                out.print(f"compare on {dataset}\n", style="bold")
                show_comparison(*stage.comparison)
                out.print()
        for dataset, message in failures.items():
            out.print(f"{dataset} failed: {message}")
        show_link(run, link, "Campaign")

    results = {dataset: stage.to_dict() for dataset, stage in stages.items()}
    runs = [step[1] for stage in stages.values() for step in (stage.tuning, stage.comparison) if step]
    unsaved = " ".join(own.unsaved for own in runs if own.unsaved)
    print_result(values, {"datasets": results, "failures": failures, "run_id": run.id}, show, unsaved)
    return 1 if failures else 0
