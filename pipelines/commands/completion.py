"""flce completion"""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice([*SHELLS]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, options and names.

    \b
    eval "$(flce completion bash)"    # In ~/.bashrc; likewise for zsh.
    flce completion fish | source     # In ~/.config/fish/config.fish.
    """
    click.echo(SHELLS[shell](context.find_root().command, {}, "flce", "_FLCE_COMPLETE").source())
