"""Write the reference pages that are made from the code. `make docs` runs this."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import flce
import flce.flower
from flce.core.features import FEATURES, OFFERS, refusal
from flce.pipelines import cli
from flce.pipelines.settings.catalogue import KINDS

FOLDER = Path(__file__).with_name("reference")
NOTE = "<!-- Made by docs/generate.py. Edit the code, and run `make docs`. -->"
SOURCES = {
    "pooled": "`--data` or `--dataset`, with a torch model",
    "stepwise": "The same, with a built-in regression or `xgboost`",
    "scikit-learn": "The same, with a scikit-learn model",
    "live": "`flce serve` or `--live`, with a torch model",
    "live stepwise": "The same, with a built-in regression or `xgboost`",
    "summaries": "`--summary`",
    "vertical": "`--vertical`",
    "recording": "`--recording`",
    "table": "`--utilities`, or a function in Python",
}


def table(*rows: Sequence[str]) -> str:
    cells = [
        [cell.replace("|", "\\|") for cell in row] for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def all_commands() -> Iterator[tuple[str, click.Command]]:
    for name in cli.COMMANDS:
        command: Any = cli.flce.get_command(click.Context(cli.flce), name)
        inner = getattr(command, "commands", {"": command})
        yield from ((f"{name} {word}".strip(), each) for word, each in inner.items())


def commands() -> Iterable[str]:
    yield "# Commands and config keys"
    yield "`flce COMMAND --help` shows the common options, and `--help-all` the rest."
    yield table(
        ("Command", "What it does"),
        *((f"`flce {n}`", " ".join(str(c.help).split("\n\n")[0].split())) for n, c in all_commands()),
    )
    yield "## Options"
    yield (
        "An option's config key and Python keyword is its name with underscores, such as `client_column`. "
        "One that takes `KEY=VALUE` is a mapping with a plural name, such as `owners`. A list stands for "
        "an option that is given several times."
    )
    sections, listed = defaultdict[str, list[tuple[str, str]]](list), set[tuple[str, str]]()
    for name, command in all_commands():
        for title, options in getattr(command, "sections", {"": command.params}).items():
            for row in filter(None, (option.get_help_record(click.Context(command)) for option in options)):
                if row[1] and row not in listed:
                    sections[f"{name}: {title}" if name == "estimate" else name.split()[0]].append(row)
                listed.add(row)
    for title, rows in sections.items():
        yield f"### flce {title}" if ":" in title else f"### flce {title}: further options"
        yield table(("Option", "Meaning"), *((f"`{option}`", meaning) for option, meaning in rows))


def names() -> Iterable[str]:
    yield "# Names to choose from"
    yield "`flce list` prints these."
    for kind, lines in KINDS.items():
        yield f"## {kind.capitalize()}"
        yield table(("Name", "What it is"), *((f"`{name}`", line) for name, line in lines().items()))


def call(name: str, thing: Any) -> str:
    """Return a function as it is called, without its annotations."""
    if not inspect.isfunction(thing):
        return f"`{name}`"
    given = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    return f"`{name}{inspect.Signature([each for each in given if each.name != 'self'])}`"


def python() -> Iterable[str]:
    yield "# The Python interface"
    yield (
        "These names keep working in later releases. Other modules are internal. `help()` says more about "
        "each."
    )
    for module in flce, flce.flower:
        yield f"## {module.__name__}"
        found = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        for owner in {"Ledger", "Recorder", "SelfScoringWorkflow"} & found.keys():
            found |= {
                f"{owner}.{n}": f
                for n, f in vars(found[owner]).items()
                if inspect.isfunction(f) and n[0] != "_"
            }
        yield table(
            ("Name", "What it does"),
            *((call(n, found[n]), summary(found[n])) for n in sorted(found, key=str.lower)),
        )


def sources() -> Iterable[str]:
    yield "# What each source can do"
    yield "A source is what you value, and a result names its own under `kind`."
    yield table(("Kind", "You give"), *((f"`{kind}`", SOURCES[kind]) for kind in OFFERS))
    yield "Every other pair of source and feature works. These are refused before any training:"
    refused = {name: [kind for kind in OFFERS if refusal(kind, name)] for name in FEATURES}
    rows = [
        (FEATURES[n].title, ", and ".join(FEATURES[n].needs), ", ".join(kinds))
        for n, kinds in refused.items()
        if kinds
    ]
    yield table(("Feature", "It needs", "So it is refused for"), *rows)
    yield "A method that reads rounds values one training, so it cannot be used with `--folds`."


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([*page(), NOTE]) + "\n"
        for page in (commands, names, python, sources)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
