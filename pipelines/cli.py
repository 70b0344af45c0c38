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
COMMANDS = {
    "estimate": "Value each client's data with one method.",
    "compare": "Run several methods on one game, and rank them.",
    "tune": "Search for the training settings that suit a data set.",
    "campaign": "Tune and compare on several data sets.",
    "benchmark": "Run a study over data sets, seeds and methods.",
    "app": "Write a Flower app that values sites where their data is.",
    "join": "Take part in a Flower federation as a site.",
    "summarize": "Write a site's one file of sums, to be valued elsewhere.",
    "record": "Turn a folder of checkpoints into a recording to value.",
    "report": "Write a valuation's HTML report and spreadsheet.",
    "verify": "Recompute a valuation from its record.",
    "ledger": "Keep each period's payouts in a chained ledger.",
    "log": "Log a saved valuation to MLflow.",
    "ui": "Open the MLflow UI on the runs.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise InputError(f"Unknown command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        command: click.Command = pkgutil.resolve_name(f"flce.pipelines.commands.{cmd_name}:{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="flce")
def flce() -> None:
    """What each client's data was worth to a federated model, how sure that is, and what to pay.

    Try: flce estimate --dataset tictactoe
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
