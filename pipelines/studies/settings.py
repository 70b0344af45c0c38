"""Which studies to run, and which part of them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from flce.core.settings import Validated

MOST_CELLS = 100_000


def split_entries(value: Any) -> Any:
    """Take a name, a list or `A, B` alike, and drop repeats. A comma in a file's name is part of it."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return value
    parts = (part for text in texts for part in ([text] if Path(text).is_file() else text.split(",")))
    return tuple(dict.fromkeys(part.strip() for part in parts if part.strip()))


Entries = Annotated[tuple[str, ...], BeforeValidator(split_entries)]


class Selection(Validated):
    study: Entries = Field((), description="A bundled study, a YAML file, or `paper`.")
    dataset: Entries = Field((), description="Built-in data sets, as A,B, in place of the study's.")
    seeds: int | None = Field(None, ge=1, le=MOST_CELLS, description="How many of the study's seeds to run.")
    variants: Entries = Field(
        (), description="What to compare, as A,B: the study's variants, or other methods."
    )
    utilities: Path | None = Field(
        None, description="The folder of an earlier ground-truth study: use its tables, and train nothing."
    )
    resume: bool = Field(True, description="Reuse the cells that earlier runs finished.")
    trust: Entries = Field((), description="Modules, as A,B, whose plug-ins a study's file may run.")


class StudyOutput(Validated):
    output: Path = Field(Path("results"), description="Each study gets a folder in here. Default: results.")
