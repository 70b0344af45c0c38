"""Options that look alike: a value that was meant for one is refused by the others, which name that one."""

import codecs
from contextlib import suppress
from pathlib import Path

from flce.core.errors import InputError
from flce.core.text import as_option
from flce.pipelines.settings.values import Values

TAKES = {
    "utility": "the name of a score",
    "utilities": "a file of coalitions and their utilities",
    "metric": "a scoring function of your own, as module:function",
    "encoding": "the character set of text files",
    "encoder": "a pretrained model for text or images",
    "encoding_from": "the folder of an earlier result",
}


def refuse_look_alikes(values: Values) -> None:
    for name in (name for name in TAKES if isinstance(values.get(name), str)):
        value = values[name]
        meant = _among_encodings(value) if name.startswith("encod") else _among_scores(value)
        if meant not in (None, name):
            raise InputError(
                f"{as_option(name)} takes {TAKES[name]}. For {TAKES[str(meant)]}, write "
                f"{as_option(str(meant))} {value}."
            )


def _among_scores(value: str) -> str | None:
    path = Path(value).expanduser()
    if ":" in value or (path.exists() and not path.suffix):
        return None
    return "utilities" if path.suffix or path.parent.name else "utility"


def _among_encodings(value: str) -> str | None:
    path = Path(value).expanduser()
    if path.exists():
        return "encoding_from" if (path / "valuation.json").exists() else None
    with suppress(LookupError, ValueError):
        codecs.lookup(value)
        return "encoding"
    return None
