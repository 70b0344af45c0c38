"""flce compare"""

from flce.engines.settings import Execution
from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.flags import Values, command
from flce.pipelines.inputs import SECTIONS, Output, open_inputs
from flce.settings import MethodSettings


@command(
    {**SECTIONS, "Methods": [CompareSettings, MethodSettings], "Execution": [Execution], "Output": [Output]},
    without={"method"},
)
def compare(values: Values) -> int:
    """Run several methods on one game, and rank them. A budget binds the methods that sample."""
    from flce.pipelines.comparison.run import run_compare
    from flce.pipelines.outcome import perform

    return perform("compare", values, open_inputs, run_compare)
