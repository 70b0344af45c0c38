"""All that it takes to read new rows as a model's training rows were read. It holds no row."""

from typing import Literal

from flce.data.checked import Checked
from flce.data.encoding import Encoding
from flce.data.recode import Recode


class Scaling(Checked):
    """What was subtracted from some numbers, and what they were then divided by."""

    means: tuple[float, ...]
    scales: tuple[float, ...]


class Intake(Checked):
    """Without an `encoding`, the rows are arrays."""

    encoding: Encoding | None = None
    missing: tuple[str, ...] = ()
    recode: tuple[Recode, ...] = ()
    client_column: str | None = None
    """The column that says which rows a recoding of one site applies to."""
    decimal: Literal[".", ","] | None = None
    encoder: str | None = None
    titles: tuple[str, ...] = ()
    """If the arrays were given as DataFrames, their columns."""
    channels: Scaling | None = None
    """Those of images that flce has standardised."""
    targets: Scaling | None = None
    """Those of a target of several amounts."""
