"""flce verify"""

from contextlib import nullcontext

from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.extensions.vertical.settings import VerticalSettings
from flce.live.protocol.settings import LiveSettings
from flce.pipelines.settings.shared import Output, Stored, UtilitiesFile
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.pipelines.verification.settings import Verifying
from flce.recording.settings import RecordingSettings
from flce.summaries.settings import SummaryFiles
from flce.training.execution import Execution

SOURCE = (RecordingSettings, UtilitiesFile, DataSettings, VerticalSettings, LiveSettings, SummaryFiles)


@command(
    {"Retraining": [Stored, *SOURCE, Verifying], "Execution": [Execution], "Output": [Output]},
    without={"cache", "tracking", "experiment", "output"},
    argument="result",
    common={
        "What to compute again from": "data summary test client_test dataset recording utilities live",
        "Code of your own": "model metric method utility",
        "Output": "json_",
    },
)
def verify(values: Values) -> int:
    """Recompute RESULT, a run's id or a folder, from its record. The status is 1 unless it is verified.

    Given the data, the summaries, the recording or the table, also compute some utilities again. The result
    says how they were loaded, unless it was saved from Python: then add the options that say so.

    A user's own method, utility, attack or strategy runs only if you name it with its option.
    """
    from flce.audit.verify.checks import verdict
    from flce.pipelines.report.files import open_result
    from flce.pipelines.terminal.checks import show_verdict
    from flce.pipelines.terminal.console import progress_bar
    from flce.pipelines.terminal.jobs import print_result, shown_inputs
    from flce.pipelines.verification.run import needed_checks, retraining_settings, run_checks

    with progress_bar() as progress, open_result(take(values, Stored).result) as saved:
        settings = retraining_settings(saved.valuation, values)
        with shown_inputs(settings, progress) if settings else nullcontext() as inputs:
            checks = run_checks(saved, inputs, values, progress)
    found = verdict(checks, saved.audit.fingerprint if saved.audit else None, needed_checks(values))
    print_result(values, found | {"run_id": saved.run_id}, lambda: show_verdict(found))
    return int(not found["verified"])
