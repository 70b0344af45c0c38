"""flce list"""

import json

import click

from flce.pipelines.settings.catalogue import KINDS


@click.command("list")
@click.argument("kinds", nargs=-1, type=click.Choice([*KINDS]), metavar="[KIND]...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the lines.")
@click.pass_context
def list(context: click.Context, kinds: tuple[str, ...], as_json: bool) -> None:
    """List the methods, utilities, models, strategies and datasets, or only those of one KIND.

    The attacks that a simulation can use are listed by: flce list attacks
    """
    found = {kind: KINDS[kind]() for kind in kinds or KINDS if kinds or kind != "attacks"}
    if as_json:
        click.echo(json.dumps(found))
        return
    page = context.make_formatter()
    page.width = 200  # A line for each, also when the list is searched with grep.
    for kind, lines in found.items():
        with page.section(kind.capitalize()):
            page.write_dl([*lines.items()])
    click.echo(page.getvalue(), nl=False)
