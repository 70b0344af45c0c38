"""flce compare"""

from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.inputs import SECTIONS, Output, open_inputs
from flce.pipelines.parsing import Values, command, take
from flce.pipelines.report.settings import Flagging, Paying
from flce.training.execution import Execution
from flce.valuing.settings import MethodSettings


@command(
    {
        **SECTIONS,
        "Methods": [CompareSettings, MethodSettings],
        "Payouts": [Paying, Flagging],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={"method"},
)
def compare(values: Values) -> int:
    """Run several methods on one game, and rank them. A budget binds the methods that sample."""
    take(values, Paying).amount()  # A bad one is refused before any work.
    from flce.pipelines.comparison.run import run_compare
    from flce.pipelines.outcome import perform

    return perform("compare", values, open_inputs, run_compare)
