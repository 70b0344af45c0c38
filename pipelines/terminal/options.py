"""A field of a settings class as an option: its spelling, its line of help, and its completions."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import click
from click.shell_completion import CompletionItem
from pydantic.fields import FieldInfo

from flce.core.errors import InputError
from flce.core.text import as_option
from flce.pipelines.settings.catalogue import CHOSEN_BY, KINDS
from flce.pipelines.settings.values import PATHS

COLUMNS = (
    "target client_column time ignore categorical numeric as_is text image group latest explain_by key "
    "private"
)
PLACEHOLDERS = {
    **dict.fromkeys(COLUMNS.split(), "COLUMN"),
    **dict.fromkeys(PATHS, "PATH"),
    "positive": "LABEL", "missing": "CODE", "recode": "YAML", "encoding": "CHARSET", "encoder": "MODEL",
    "metric": "MODULE:FUNCTION", "pot": "AMOUNT", "reason": "TEXT", "approve": "DIGEST",
    "address": "HOST[:PORT]",
}  # fmt: skip


def once(context: click.Context, option: click.Parameter, given: Sequence[Any]) -> Any:
    """The callback of an option that takes one value. By itself, click would silently keep the last."""
    if option.secondary_opts and len(set(given)) > 1:
        raise InputError(f"Both {option.opts[0]} and {option.secondary_opts[0]} are given. Keep one.")
    return only(option.opts[0], given)


def only(what: str, given: Sequence[Any]) -> Any:
    for other in (value for value in given[1:] if repr(value) != repr(given[0])):
        raise InputError(f"{what} takes one value, but is given as {given[0]!r} and as {other!r}. Keep one.")
    return given[0] if given else None


def option_for(name: str, field: FieldInfo, hidden: bool) -> click.Option:
    spelling, origin, text = as_option(name), get_origin(field.annotation), field.description
    if field.annotation is bool:
        switch, text = f"{spelling}/{as_option('no_' + name)}", f"{text}{' [default: on]' * field.default}"
        return _Switch([switch, name], multiple=True, default=(), callback=once, help=text)
    if origin is dict:
        return click.Option([spelling.removesuffix("s"), name], multiple=True, metavar="KEY=VALUE", help=text)
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    is_bounded = any(get_args(kind)[:1] == (float,) for kind in kinds if get_origin(kind) is Annotated)
    metavar = "|".join(["X"] * is_bounded + choices) or (
        "N" if int in kinds else "X" if float in kinds else "NAME"
    )
    shown = isinstance(field.default, str | int | float)
    return click.Option(
        [spelling, name],
        multiple=True,
        callback=None if origin is tuple else once,
        metavar=PLACEHOLDERS.get(name, metavar),
        help=f"{text} [default: {field.default}]" if shown else text,
        hidden=hidden,
        shell_complete=partial(complete, choices=choices),
    )


class _Switch(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        """The form with --no- is worth showing only where the default is on."""
        spellings = self.opts + self.secondary_opts * str(self.help).endswith("[default: on]")
        return " / ".join(spellings), str(self.help)


def complete(
    _: click.Context, option: click.Parameter, typed: str, choices: Sequence[str] = ()
) -> list[CompletionItem]:
    if option.name in (*PATHS, "config", "positional"):
        return [CompletionItem(typed, type="file")]
    lines = KINDS[CHOSEN_BY[option.name]]() if option.name in CHOSEN_BY else dict.fromkeys(choices, "")
    before, comma, last = typed.rpartition(",")
    return [
        CompletionItem(before + comma + name, help=line or None)
        for name, line in lines.items()
        if name.startswith(last)
    ]
