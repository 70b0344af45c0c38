"""flce verify"""

from flce.data.settings import DataSettings
from flce.pipelines.inputs import Output, Utilities
from flce.pipelines.parsing import Values, command
from flce.pipelines.report.settings import Stored, Verifying
from flce.recording.settings import RecordingSettings
from flce.training.execution import Execution


@command(
    {
        "Retraining": [Stored, RecordingSettings, Utilities, DataSettings, Verifying],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={"cache", "tracking", "experiment", "output"},
    argument="result",
)
def verify(values: Values) -> int:
    """Recompute RESULT, a run's id or a folder, from its record. The status is 1 if anything differs.

    Given the data, the recording or the table, also compute a sample of the utilities again. The result
    says how they were loaded, unless it was saved from Python: then add the flags that say so.
    """
    from flce.pipelines.report.verification import run_verify

    return run_verify(values)
