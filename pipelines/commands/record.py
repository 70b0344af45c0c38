"""flce record"""

import shlex
from dataclasses import asdict

from flce.core.errors import InputError
from flce.core.settings import take
from flce.extensions.checkpoints.settings import CheckpointSettings
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command


@command(
    {"Checkpoints": [CheckpointSettings], "Output": [Output]},
    without={"tracking", "experiment"},
    argument="folder",
)
def record(values: Values) -> None:
    """Turn FOLDER, with a checkpoint for each client and round, into a recording that flce can value.

    It reads safetensors, npz and torch files, and loads only their arrays, never Python objects.
    """
    from flce.extensions.checkpoints.record import record_checkpoints
    from flce.pipelines.terminal.console import out, progress_bar, show_table
    from flce.pipelines.terminal.jobs import print_result

    if not {"folder", "output"} <= values.keys():
        raise InputError("Give the checkpoints' folder and a new one: flce record FOLDER --output RECORDING.")
    settings = take(values, CheckpointSettings)
    with progress_bar() as progress:
        recorded = record_checkpoints(settings, progress)

    def show_summary() -> None:
        rows = [(c, str(n), f"{recorded.rows[c]:,.10g}") for c, n in recorded.rounds_by_client.items()]
        show_table(["Client", "Rounds", "Rows"], rows)
        out.print(f"\nRecorded rounds {recorded.rounds[0]} to {recorded.rounds[-1]}.")
        if recorded.rebuilt_rounds:
            out.print(
                f"No global model was saved for {len(recorded.rebuilt_rounds)} of them, "
                f"so it was computed from the clients' models with {settings.strategy}."
            )
        out.print(f"Value them with: flce estimate --recording {shlex.quote(str(settings.output))}")

    print_result(values, {"recording": settings.output, **asdict(recorded)}, show_summary)
