"""flce verify"""

from flce.data.settings import DataSettings
from flce.engines.settings import Execution
from flce.pipelines.flags import Values, command
from flce.pipelines.inputs import Output, Utilities
from flce.pipelines.report.settings import Stored, Verifying
from flce.recording.settings import RecordingSettings

FILES = {"dataset", "data", "test", "utilities", "recording", "encoding", "decimal"}
"""Where the data is, and how this copy of it is saved. The result holds the other settings."""
LOGGED = {*DataSettings.model_fields, *RecordingSettings.model_fields} - FILES - {*Verifying.model_fields}


@command(
    {
        "Retraining": [Stored, RecordingSettings, Utilities, DataSettings, Verifying],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={*LOGGED, "cache", "tracking", "experiment", "output"},
    argument="result",
)
def verify(values: Values) -> int:
    """Recompute RESULT, a run's id or a folder, from its record. The status is 1 if anything differs.

    Given the data, the recording or the table, also compute a sample of the utilities again.
    """
    from flce.pipelines.report.verification import run_verify

    return run_verify(values)
