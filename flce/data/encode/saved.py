"""Using an earlier result's encoding again, so that rows which have not changed keep their digests."""

import logging
from collections.abc import Iterable
from pathlib import Path

from flce.core.errors import InputError
from flce.core.text import listed
from flce.data.checked import first_problem, read_versioned, require
from flce.data.encoding import FORMAT, EmbeddedEncoding, Encoding, NumberEncoding, SavedEncoding
from flce.data.name_order import label_key
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings

FILE = "encoding.json"
MOST_BYTES = 100_000_000
NEW = "the earlier encoding has no such column"
AFRESH = "leave out --encoding-from to encode all rows afresh"

log = logging.getLogger("flce")


def read_encoding(result: Path) -> SavedEncoding:
    """Read the encoding in a result's folder, or that file itself."""
    path = result.expanduser()
    path = path / FILE if path.is_dir() else path
    try:
        require(path.stat().st_size <= MOST_BYTES, "it is too large")
        read_versioned(text := path.read_bytes(), path, FORMAT)
        return SavedEncoding.model_validate_json(text.removeprefix(b"\xef\xbb\xbf"))
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give --encoding-from the --output folder of a valuation "
            "of your own tables. If that has no such file, run it again: the cache makes it quick."
        ) from None
    except ValueError as error:
        raise InputError(
            f"{path} is not an encoding that flce saved ({first_problem(error)}). Give the original."
        ) from None


def encodings_by_fold(earlier: SavedEncoding, n_folds: int) -> list[Encoding]:
    if 1 + len(earlier.other_folds) == n_folds:
        return [earlier.alone(), *earlier.other_folds]
    return [earlier.alone()] * n_folds


def warn_of_untested(newcomers: Iterable[str]) -> None:
    log.warning(
        "To keep the earlier test set, no rows are held out from %s. If their rows are of another "
        "kind than the others', that undervalues them: give a --test file that covers all, or %s.",
        *(listed([repr(name) for name in newcomers], 4), AFRESH),
    )


def warn_of_other_test_set(earlier: SavedEncoding | None, test_digest: str | None, holds_out: bool) -> None:
    if earlier is not None and earlier.test_digest not in (None, test_digest):
        log.warning(
            "The test set is not the earlier period's, so every coalition is trained again. %s",
            "A hold-out changes with the seed and with the earlier clients' rows; a --test file does not."
            if holds_out
            else "To reuse trainings, keep the same test rows in the same order.",
        )


def check_settings_fit(encoding: Encoding, settings: TableSettings) -> None:
    """Refuse a setting that reads a column otherwise than the encoding does. Repeating one is fine."""

    def refuse(option: str, earlier: str) -> InputError:
        return InputError(f"{option} contradicts the earlier encoding, {earlier}. Change it, or {AFRESH}.")

    target = encoding.columns[0].name
    if header_key(settings.target or "") != header_key(target):
        raise refuse(f"--target {settings.target}", f"whose target is {target!r}")
    if settings.task not in (None, encoding.task):
        raise refuse(f"--task {settings.task}", f"whose task is {encoding.task}")
    if header_key(settings.time or "") != header_key(encoding.time or ""):
        raise refuse(
            "--time", f"whose times are in {encoding.time!r}" if encoding.time else "which has no times"
        )
    positives = [label_key(label) for label in encoding.classes[1:]]
    if settings.positive is not None and [label_key(settings.positive)] != positives:
        raise refuse(f"--positive {settings.positive}", f"whose target is {encoding.columns[0].detail}")
    earlier = {header_key(column.name): "ignore" for column in encoding.columns[1:]}
    for column, feature in encoding.used:
        if isinstance(feature, EmbeddedEncoding):
            if settings.encoder is None:
                raise InputError(
                    f"The earlier encoding embeds {column.name!r} ({column.detail}). Name its encoder with "
                    f"--encoder, or {AFRESH}."
                )
            reading: str = feature.medium
        else:
            reading = "numeric" if isinstance(feature, NumberEncoding) else "categorical"
        earlier[header_key(column.name)] = reading
    readings = ("ignore", "numeric", "categorical", "text", "image")
    said = [(reading, reading, getattr(settings, reading)) for reading in readings]
    said += [("group", "ignore", [settings.group]), ("client-column", "ignore", [settings.client_column])]
    for option, reading, names in said:
        for name in filter(None, names):
            before = earlier.get(header_key(name), "ignore")
            if before == "ignore" and reading != "ignore":
                raise refuse(f"--{option} {name}", "which does not use that column")
            if before != reading:
                raise refuse(f"--{option} {name}", f"which reads that column as --{before} does")
