"""flce compare"""

from flce.core.settings import take
from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.estimate.settings import LAST_SECTIONS, NOT_FOR_COMPARISONS, PayoutSettings
from flce.pipelines.settings.shared import SECTIONS, Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.settings import MethodSettings


@command(
    {**SECTIONS, "Methods": [CompareSettings, MethodSettings], **LAST_SECTIONS},
    without={"method", *NOT_FOR_COMPARISONS},
    common={
        "Data": "dataset clients partition attack data target utilities recording",
        "Methods": "methods method_options budget seeds",
        "Training": "model utility rounds tuned",
        "Output": "output experiment json_ config",
    },
)
def compare(values: Values) -> None:
    """Run several methods on one game, and rank them. A budget binds the methods that sample."""
    take(values, PayoutSettings)  # A bad pot is refused before any work.
    from flce.pipelines.comparison.run import publish_comparison, run_compare
    from flce.pipelines.terminal.comparisons import show_comparison
    from flce.pipelines.terminal.jobs import job, print_result

    with job("compare", values, take(values, CompareSettings).methods) as (inputs, run, progress):
        result = run_compare(values, inputs, progress)
        result = publish_comparison(result, run, take(values, Output).output, progress)
    as_json = {**result.to_dict(), "run_id": run.id}
    print_result(values, as_json, lambda: show_comparison(result, run), run.unsaved)
