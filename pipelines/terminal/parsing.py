"""Commands whose options and config keys are the fields of settings classes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from flce.core.errors import InputError, suggest
from flce.core.settings import Validated
from flce.core.text import as_option
from flce.pipelines.settings.config import read_config, typed
from flce.pipelines.settings.look_alikes import refuse_look_alikes
from flce.pipelines.settings.values import PATHS, SOURCES, Values
from flce.pipelines.terminal.options import complete, once, only, option_for

SIMULATION = (
    "clients",
    "partition",
    "alpha",
    "attack",
    "attackers",
    "attacker",
    "attack_ratio",
    "clip_norm",
    "noise_multiplier",
)
"""Options that invent a federation or its faults, for research. The help keeps them apart."""


def command(
    sections: Mapping[str, Sequence[type[Validated]]],
    *,
    without: Collection[str] = (),
    argument: str = "",
    common: Mapping[str, str] | None = None,
) -> Callable[[Callable[[Values], int | None]], click.Command]:
    """Make a command of a function of `Values`. The field named by `argument` is also positional.

    `common` has the headings of a short --help, each with its fields. The others then need --help-all.
    """
    return lambda function: _Command(function, sections, without, argument, common or {})


class _Command(click.Command):
    def __init__(
        self,
        function: Callable[[Values], int | None],
        sections: Mapping[str, Sequence[type[Validated]]],
        without: Collection[str],
        argument: str,
        common: Mapping[str, str],
    ) -> None:
        self._function, self._argument, self._common = function, argument, common
        self._fields: dict[str, FieldInfo] = {}
        self.sections: dict[str, list[click.Option]] = {}
        simulation: list[click.Option] = []
        for title, classes in sections.items():
            fields = {name: field for settings in classes for name, field in settings.model_fields.items()}
            fields = {n: field for n, field in fields.items() if n not in without and n not in self._fields}
            self._fields |= fields
            options = [option_for(name, field, name == argument) for name, field in fields.items()]
            self.sections[title] = [option for option in options if option.name not in SIMULATION]
            simulation += [option for option in options if option.name in SIMULATION]
        about = "The same settings in YAML; options win."
        config = click.Option(
            ["--config"], multiple=True, callback=once, metavar="FILE", help=about, shell_complete=complete
        )
        self.sections[title].append(config)
        self.sections |= {"Simulation, for research only": simulation} if simulation else {}
        params: list[click.Parameter] = [option for options in self.sections.values() for option in options]
        params.append(
            click.Option(["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=_show_all)
        )
        if argument:
            count = -1 if get_origin(self._fields[argument].annotation) is tuple else 1
            params.append(
                click.Argument(
                    ["positional"], False, nargs=count, metavar=argument.upper(), shell_complete=complete
                )
            )
        name = function.__name__.replace("_", "-")
        super().__init__(name, params=params, callback=self._run, help=function.__doc__)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Also accept `--local_epochs 2` and `--cache false`, which is how `mlflow run` passes them."""
        tokens: list[str] = []
        for token in args:
            spelling, equals, value = token.partition("=")
            last = tokens[-1] if tokens and tokens[-1].startswith("--") else ""
            switch = last.removeprefix("--").removeprefix("no-")
            if token.startswith("--"):
                tokens.append(spelling.replace("_", "-") + equals + value)
            elif token.lower() in ("true", "false") and self._switch(switch):
                on = (token.lower() == "true") != last.startswith("--no-")
                tokens[-1] = f"--{switch}" if on else f"--no-{switch}"
            else:
                tokens.append(token)
        return super().parse_args(ctx, tokens)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        is_short = bool(self._common) and not ctx.meta.get("help-all")
        by_name = {option.name: option for options in self.sections.values() for option in options}
        short = {title: [by_name[name] for name in names.split()] for title, names in self._common.items()}
        for title, options in (short if is_short else self.sections).items():
            with formatter.section(title):
                formatter.write_dl([row for option in options if (row := option.get_help_record(ctx))])
        if is_short:
            formatter.write_paragraph()
            formatter.write_text(
                f"`{ctx.command_path} --help-all` shows every option, and `flce list` the names to choose "
                "from."
            )

    def _run(self, config: str | None, positional: Any = None, **options: Any) -> int | None:
        from flce.pipelines.terminal.console import notes

        if isinstance(positional, tuple):
            options[self._argument] = (*positional, *options[self._argument])
        elif positional:
            given = [value for value in (positional, options[self._argument]) if value is not None]
            options[self._argument] = only(self._argument.upper(), given)
        values = self._from_config(Path(config)) if config else {}
        if any(options.get(name) for name in SOURCES):  # A source on the command line replaces the file's.
            values = {name: value for name, value in values.items() if name not in SOURCES}
        # The file's `method_options` are for its own method, and so on.
        for name, value in options.items():
            if value is not None and values.get(name, value) != value:
                values.pop(f"{name}_options", None)
        for name, value in options.items():
            if value is None or value == ():
                continue
            if get_origin(self._fields[name].annotation) is dict:
                value = {**values.get(name, {}), **_pairs(name, value, self._reader(name))}
            elif name in PATHS and isinstance(value, tuple):
                value = tuple(path for text in value for path in _paths(text))
            values[name] = value
        refuse_look_alikes(values)
        with notes():
            return self._function(values)

    def _from_config(self, path: Path) -> Values:
        values: Values = {}
        for name, value in read_config(path).items():
            if switch := self._switch(name.removeprefix("no_")):
                name, value = switch, _is_on(name, value) != name.startswith("no_")
                if values.get(name, value) != value:
                    raise InputError(f"{path} switches {name.rstrip('_')} both on and off. Keep one.")
            if name not in self._fields:
                raise InputError(f"Unknown setting {name!r} in {path}. {suggest(name, self._fields)}")
            origin = get_origin(self._fields[name].annotation)
            if origin is dict:
                if not isinstance(value, dict):
                    raise InputError(f"{name} in {path} must be a mapping, such as {{key: value}}.")
                value = {key: self._reader(name)(option) for key, option in value.items()}
            elif origin is tuple and isinstance(value, str):
                value = [value]
            values[name] = _beside(path, value) if name in PATHS else value
        return values

    def _reader(self, name: str) -> Callable[[Any], Any]:
        """Return what reads a mapping's values. An option's type is guessed, but clients' names stay text."""
        return typed if get_args(self._fields[name].annotation)[1] is Any else lambda text: text

    def _switch(self, name: str) -> str | None:
        """Return the boolean field that a name stands for. The option --json is the field `json_`."""
        fields = (field for field, info in self._fields.items() if info.annotation is bool)
        return next((field for field in fields if field.rstrip("_") == name.replace("-", "_")), None)


def _show_all(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked and not context.resilient_parsing:
        context.meta["help-all"] = True
        click.echo(context.get_help())
        context.exit()


def _is_on(name: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InputError(f"Bad {name} {value!r}: write true or false.") from None


def _pairs(name: str, texts: Sequence[str], read: Callable[[str], Any]) -> dict[str, Any]:
    spelling = as_option(name).removesuffix("s")
    pairs: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"Write {spelling} as KEY=VALUE, not {text!r}.")
        pairs.setdefault(key.strip(), []).append(read(value.strip()))
    return {key: only(f"{spelling} {key}", given) for key, given in pairs.items()}


def _paths(text: str) -> list[str]:
    """`mlflow run` passes an option only once, so several files may also have commas between them."""
    parts = [part.strip() for part in text.split(",")]
    are_files = len(parts) > 1 and all(part and Path(part).exists() for part in parts)
    return parts if are_files else [text]


def _beside(config: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_beside(config, item) for item in value]
    return str(config.parent / Path(value).expanduser()) if isinstance(value, str) else value
