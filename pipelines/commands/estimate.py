"""flce estimate"""

from flce.engines.settings import Execution
from flce.pipelines.flags import Values, command
from flce.pipelines.inputs import SECTIONS, Output, open_inputs
from flce.settings import MethodSettings


@command({**SECTIONS, "Method": [MethodSettings], "Execution": [Execution], "Output": [Output]})
def estimate(values: Values) -> int:
    """Value each client's data with one method."""
    from flce.pipelines.estimate import run_estimate
    from flce.pipelines.outcome import perform

    return perform("estimate", values, open_inputs, run_estimate)
