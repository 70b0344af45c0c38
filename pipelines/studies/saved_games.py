"""A study's utility tables on disk, so that other methods can be tried on them without training.

Format 1 is a folder. Each game is a table of `coalition,utility`, as `flce estimate --utilities` reads it.
`games.json` is `{"format": 1, "games": [...]}`, with a `GameEntry` for each table.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.files import refuse_newer_format
from flce.core.game import Game, Profiles
from flce.core.settings import Validated
from flce.estimators.subsets import all_coalitions
from flce.games.table import TableGame, read_utilities
from flce.pipelines.outputs.folders import GAMES, GAMES_FOLDER, folder_name
from flce.pipelines.outputs.valuation_files import write_utilities

FORMAT = 1
ON_ONE_GAME = {"method", "method_options", "budget"}
"""The settings that leave the game as it is."""


class KnownClient(Validated):
    """What a method is judged by, and the profile that it may read."""

    client: str
    rows: int = Field(ge=0)
    reference: float
    quality: float
    role: str
    label_shares: list[float] = Field(min_length=1)
    mean_row: list[float] = Field(min_length=1)


class GameEntry(Validated):
    dataset: str
    seed: int = Field(ge=0)
    varied: dict[str, str | int | float | bool]
    """Its value of each setting that the study varied, and that changes the game."""
    settings: dict[str, Any]
    """How its models were trained and scored. This is only for readers."""
    clients: list[KnownClient] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({(len(each.label_shares), len(each.mean_row)) for each in self.clients}) > 1:
            raise ValueError("The clients' profiles differ in length.")
        return self


@dataclass(frozen=True, eq=False)
class SavedGame:
    entry: GameEntry
    game: TableGame

    def __post_init__(self) -> None:
        by_name = {each.client: each for each in self.entry.clients}
        rows = [(by_name[c].rows, by_name[c].label_shares, by_name[c].mean_row) for c in self.game.clients]
        self.game.profiles = Profiles(*map(np.array, zip(*rows, strict=True)))

    @cached_property
    def digest(self) -> str:
        return digest(self.game.digest, self.entry.model_dump(mode="json"))


def as_table(game: Game) -> TableGame:
    """Return the utilities of all of a game's coalitions."""
    coalitions = all_coalitions(game.n_clients)
    rows = zip(map(game.members, coalitions), game(coalitions).tolist(), strict=True)
    return TableGame((("a row", members, utility) for members, utility in rows), "the study's game")


def save_games(games: Sequence[SavedGame], result: Path) -> None:
    """Write the games into a folder of their own within a study's result."""
    (folder := result / GAMES_FOLDER).mkdir()
    taken, lines = Counter[str](), []
    for saved in games:
        stem = f"{folder_name(saved.entry.dataset)}-{saved.entry.seed}"
        taken[stem] += 1
        name = f"{stem}-{taken[stem]}.csv" if saved.entry.varied else f"{stem}.csv"
        coalitions = all_coalitions(saved.game.n_clients)
        table = {"members": [*map(saved.game.members, coalitions)], "utility": saved.game(coalitions)}
        write_utilities(pd.DataFrame(table), saved.game.clients, folder / name)
        lines.append(json.dumps({"file": name, **saved.entry.model_dump(mode="json")}, ensure_ascii=False))
    entries = ",\n".join(lines)
    (folder / GAMES).write_text(f'{{"format": {FORMAT}, "games": [\n{entries}\n]}}\n', "utf-8")


def load_games(folder: Path) -> list[SavedGame]:
    """Read the games of a study's result, or of the folder that holds them."""
    folder = folder.expanduser()
    index = folder / GAMES if (folder / GAMES).is_file() else folder / GAMES_FOLDER / GAMES
    if not index.is_file():
        raise InputError(
            f"{folder} holds no utility tables of a study. Give the folder that flce benchmark "
            "ground-truth wrote, such as results/ground-truth."
        )
    try:
        content = json.loads(index.read_bytes())
    except (OSError, ValueError, RecursionError):
        content = None
    match content:
        case {"format": int(version)} if version > FORMAT:
            refuse_newer_format(index, version, FORMAT)
        case {"format": 1, "games": [_, *_] as listed}:
            games = [_load_game(fields, index) for fields in listed]
            places = {(each.entry.dataset, each.entry.seed, *each.entry.varied.values()) for each in games}
            if len(places) < len(games) or len({(*each.entry.varied,) for each in games}) > 1:
                raise _damaged(index, "It lists a game twice, or games of different studies.")
            return games
    raise _damaged(index, "It lists no games.")


def _load_game(fields: Any, index: Path) -> SavedGame:
    name = fields.pop("file", None) if isinstance(fields, dict) else None
    if not isinstance(name, str) or Path(name).name != name:
        raise _damaged(index, "Each game must name a `file` beside it.")
    try:
        entry = GameEntry.parse(fields)
    except InputError as error:
        raise _damaged(index, f"For {name}: {str(error)[:200]}") from None
    game = read_utilities(index.with_name(name), decimal=".")
    if sorted(game.clients) != sorted(each.client for each in entry.clients):
        raise _damaged(index, f"It names other clients than {name} does.")
    return SavedGame(entry, game)


def _damaged(index: Path, cause: str) -> InputError:
    return InputError(f"{index} is damaged. {cause} Run the study without --utilities to write it again.")
