"""Users' files and DataFrames: reading one as the settings say, and naming clients after files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from flce.core.errors import InputError
from flce.data.read.cells import to_text
from flce.data.read.headers import header_key
from flce.data.read.image_folders import list_images, locate_images
from flce.data.read.mending import mended
from flce.data.read.tables import read_cells, tidy_table
from flce.data.settings import IMAGE_COLUMN, TableSettings

TableSource: TypeAlias = pd.DataFrame | str | Path


def read_source(
    source: TableSource, role: str, settings: TableSettings, expect: Sequence[str], ids: Sequence[str] = ()
) -> tuple[str, pd.DataFrame]:
    """Return what messages call a table in this role, and the tidy table. The columns `ids` stay as given."""
    if isinstance(source, pd.DataFrame):
        indexed = [name for name in source.index.names if name in expect and name not in source]
        if settings.reads_folders:
            raise _no_folder(role)
        return role, tidy_cells(source.reset_index(indexed), role, settings, expect, ids=ids)
    if not isinstance(source, str | Path):
        raise InputError(f"Give {role} as a DataFrame or a path, not {type(source).__name__}.")
    where = str(source) if role == "the table" else f"{role} ({source})"
    path = Path(source).expanduser()
    return where, tidy_cells(read_path(path, settings, expect), str(path), settings, expect, path.parent, ids)


def read_path(path: Path, settings: TableSettings, expect: Sequence[str]) -> pd.DataFrame:
    """Return the untidied cells of a file, or of a folder of images."""
    if settings.reads_folders and path.exists():
        if not path.is_dir():
            raise _no_folder(str(path))
        if header_key(str(settings.target)) == IMAGE_COLUMN:
            raise InputError("The classes of a folder of images are its folders' names. Leave out --target.")
        return list_images(path, IMAGE_COLUMN, str(settings.target))
    return read_cells(path, settings.encoding, expect)


def _no_folder(where: str) -> InputError:
    return InputError(f"Name the column of {where} that --encoder is to embed, with --text or --image.")


def tidy_cells(
    cells: pd.DataFrame,
    where: str,
    settings: TableSettings,
    expect: Sequence[str],
    folder: Path = Path(),
    ids: Sequence[str] = (),
) -> pd.DataFrame:
    """`folder` is what the paths of images are relative to."""
    table = tidy_table(mended(cells, settings, where, ids), where, expect)
    images = set(map(header_key, settings.image))
    for name in [name for name in table if header_key(name) in images]:
        table[name] = locate_images(to_text(table[name]), folder, where)
    return table


def client_names(paths: Sequence[Path]) -> list[str]:
    """Name clients after their files, or after their folders where files share a name. No file is opened."""
    # Path.resolve() would follow links, and so name a client after its link's target.
    paths = [Path(os.path.abspath(path.expanduser())) for path in paths]  # noqa: PTH100
    namesakes: dict[str, list[Path]] = {}
    for path in paths:
        namesakes.setdefault(file_stem(path), []).append(path)
    by_folder = {path: name for group in namesakes.values() for path, name in _folder_names(group).items()}
    names = [by_folder.get(path, file_stem(path)) for path in paths]
    check_distinct(names)
    return names


def check_test_order(data: Sequence[Path], tests: Sequence[Path]) -> None:
    """Refuse a client's test file whose path names another client, and not its own."""
    names = client_names(data) if tests else []
    words = [set(re.findall(r"[^\W_]+", name.casefold())) for name in names]
    telling = [own - set.intersection(*words) for own in words]
    for name, own, test in zip(names, telling, tests, strict=False):
        held = set(re.findall(r"[^\W_]+", f"{test.parent.name} {file_stem(test)}".casefold()))
        others = [other for other, theirs in zip(names, telling, strict=True) if theirs and theirs <= held]
        if others and not own <= held:
            raise InputError(
                f"{test} is given as the test set of client {name!r}, but is named after {others[0]!r}. Give "
                "--client-test in the order of --data, or rename the file."
            )


def check_distinct(names: Sequence[str]) -> None:
    if (repeated := pd.Index(names).duplicated()).any():
        raise InputError(f"Two clients are named {names[repeated.argmax()]!r}. Rename one, or its file.")


def _folder_names(namesakes: Sequence[Path]) -> dict[Path, str]:
    """Name files that share a name after the nearest folders that tell them all apart, if there are any."""
    if len(namesakes) > 1:
        for folders in zip(*(reversed(path.parts[1:-1]) for path in namesakes), strict=False):
            if len(set(folders)) == len(namesakes):
                return dict(zip(namesakes, folders, strict=True))
    return {}


def file_stem(path: Path) -> str:
    if path.is_dir():
        return path.name
    return (path.with_suffix("") if path.suffix in (".gz", ".bz2", ".zst") else path).stem
