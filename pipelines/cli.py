"""The `flce` command."""

import atexit
import gc
import pkgutil
import signal
import sys
from collections.abc import Sequence

import click

from flce.core.errors import InputError, suggest

# A command's module is imported only when it runs, which keeps `flce --help` quick.
GROUPS = {
    "Value and pay": {
        "estimate": "Value each client's data, and divide a pot.",
        "report": "Write a result's report and spreadsheets again.",
        "verify": "Recompute a result from its record.",
        "ledger": "Keep each period's payouts in a chained ledger.",
    },
    "Without pooling the rows": {
        "summarize": "Write a client's one file of sums, to be valued elsewhere.",
        "serve": "Invite clients, and value their data where it is.",
        "join": "Take part in such a valuation as a client.",
        "record": "Turn a folder of checkpoints into a recording to value.",
    },
    "Research": {
        "compare": "Run several methods on one federation, and rank them.",
        "tune": "Search for the training settings that suit a data set.",
        "campaign": "Tune and compare on several data sets.",
        "benchmark": "Run a study over data sets, seeds and methods.",
        "ui": "Open the MLflow UI on the runs.",
        "log": "Log a saved result to MLflow.",
    },
    "Help": {
        "list": "List the methods, utilities, models, strategies and data sets.",
        "completion": "Set up completion in your shell.",
    },
}
COMMANDS = [name for group in GROUPS.values() for name in group]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # The shell is completing a line.
                return None
            raise InputError(f"Unknown command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        command: click.Command = pkgutil.resolve_name(f"flce.pipelines.commands.{cmd_name}:{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(list(group.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="flce")
def flce() -> None:
    """What each client's data was worth to a federated model, how sure that is, and what to pay.

    Try: flce estimate --dataset tictactoe --pot 1000
    """


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status: 2 for bad input, 130 for Ctrl-C."""
    try:
        return flce.main(list(arguments), "flce", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (InputError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        return 2
    except click.Abort:
        click.echo("Interrupted. Finished work is kept: run the same command to go on.", err=True)
        return 130


def main() -> None:
    # A scheduler's SIGTERM then ends runs as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing torch and MLflow makes a million objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # And several times more as Python ends, which takes seconds.
    sys.exit(run(sys.argv[1:]))
