"""flce estimate"""

from flce.pipelines.inputs import SECTIONS, Output, open_inputs
from flce.pipelines.parsing import Values, command, take
from flce.pipelines.report.settings import Flagging, Paying
from flce.training.execution import Execution
from flce.valuing.settings import MethodSettings


@command(
    {
        **SECTIONS,
        "Method": [MethodSettings],
        "Payouts": [Paying, Flagging],
        "Execution": [Execution],
        "Output": [Output],
    }
)
def estimate(values: Values) -> int:
    """Value each client's data with one method."""
    take(values, Paying).amount()  # A bad one is refused before any work.
    from flce.pipelines.estimate import run_estimate
    from flce.pipelines.outcome import perform

    return perform("estimate", values, open_inputs, run_estimate)
