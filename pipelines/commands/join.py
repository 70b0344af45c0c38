"""flce join"""

import sys
import textwrap

import click

from flce.core.text import printable
from flce.data.settings import TableSettings
from flce.live.protocol.settings import SitePolicy
from flce.pipelines.deployment.settings import Consent, SiteFiles
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.training.execution import Execution

CLIENTS_CHOICES = {"encoding", "decimal", "missing", "encoder"}
SERVERS_CHOICES = {*TableSettings.model_fields, "scheduler", "cache"} - CLIENTS_CHOICES


@command(
    {
        "Files": [SiteFiles, TableSettings],
        "Consent": [Consent],
        "What this client allows": [SitePolicy],
        "Execution": [Execution],
    },
    without=SERVERS_CHOICES,
    argument="invitation",
    common={
        "Files": "data test statement log",
        "Consent": "print_plan approve",
        "Limits": "private min_label_rows max_passes allow_model allow_encoder config",
    },
)
def join(values: Values) -> None:
    """Take part in a valuation with this client's file, and receive its statement. No row is sent.

    \b
    flce join north.json --data rows.csv

    You are shown the plan first, and nothing is sent unless you approve it. It runs only the installed
    flce and the models of --allow-model, never code from the server. It logs all that it sends.
    """
    from flce.pipelines.deployment.joining import run_site

    click.echo(run_site(values, _ask))


def _ask(digest: str, words: dict[str, list[str]]) -> bool:
    for heading, paragraphs in words.items():
        click.secho(f"\n{heading}", bold=True)
        for paragraph in paragraphs:
            click.echo(textwrap.fill(printable(paragraph), 100, initial_indent="- ", subsequent_indent="  "))
    click.echo()
    return sys.stdin.isatty() and click.confirm(f"Approve this plan, whose digest is {digest}?")
