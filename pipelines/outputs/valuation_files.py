"""The files of a valuation, which go to MLflow and to --output alike."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from flce.core.valuation import Valuation
from flce.games.table import EXACT_MEMBERS, PREVIEW_ROWS, reads_back
from flce.pipelines.outputs.spreadsheets import as_text, write_csv
from flce.scoring.metrics.catalogue import is_negated
from flce.valuing.saved import save_valuation, utility_table


def write_valuation(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the record, and also tables and charts, since MLflow cannot preview Parquet."""
    save_valuation(valuation, folder)
    write_views(valuation, folder, figures=figures)


def write_views(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the tables and charts that follow from the record alone."""
    write_csv(valuation.to_frame().reset_index(), folder / "contributions.csv")
    preview = utility_table(valuation).slice(0, PREVIEW_ROWS).to_pandas()
    if "round" in preview:  # Round 0 stands for the game of all rounds.
        preview.loc[preview["round"] > 0, "round"] += round_numbers(valuation, 1).start - 1
    write_utilities(preview, valuation.contributions, folder / "utilities.csv")
    if (by_round := valuation.record.by_round) is not None:
        frame = pd.DataFrame(by_round, round_numbers(valuation, len(by_round)), list(valuation.contributions))
        tidy = frame.stack().rename_axis(["round", "client"]).reset_index(name="contribution")
        if (present := presence(valuation)) is not None:
            tidy["took_part"] = present.ravel()
        write_csv(tidy, folder / "by_round.csv")
    for name, table in breakdown_tables(valuation).items():
        write_csv(table, folder / f"{name}.csv")
    if figures:
        from flce.core.figures import draw_learning_curve  # Matplotlib is slow to import.

        valuation.plot().savefig(folder / "contributions.png")
        if scores := valuation.record.curve.get(valuation.utility):
            rounds = [number - 1 for number in round_numbers(valuation, len(scores))]  # From the start.
            curve = draw_learning_curve(rounds, scores, valuation.utility, is_negated(valuation.utility))
            curve.savefig(folder / "learning_curve.png")


def write_utilities(table: pd.DataFrame, clients: Iterable[str], path: Path) -> None:
    """Write a table whose column `members` holds lists of clients, so that `read_utilities` can read it."""
    members, table = table["members"], table.drop(columns="members")
    table.insert(0, "coalition", members.map("+".join))
    if not all(as_text(name) == name and reads_back(name) for name in clients):
        table[EXACT_MEMBERS] = [json.dumps(list(names), ensure_ascii=False) for names in members]
    write_csv(table, path)


def round_numbers(valuation: Valuation, count: int) -> range:
    """Return the recording's own numbers for the first valued rounds, which the record counts from 1."""
    first = valuation.diagnostics.get("first_round", 1)
    return range(first, first + count)


def breakdown_tables(valuation: Valuation) -> dict[str, pd.DataFrame]:
    """Return each breakdown that the valuation has, with a row for each part and client."""
    tables = {}
    for name, title in (("by_site", "test_rows_of"), ("by_class", "class"), ("slices", "slice")):
        if breakdown := getattr(valuation, name):
            rows = [(label, *part) for label, parts in breakdown.items() for part in parts.items()]
            tables[name] = pd.DataFrame(rows, columns=[title, "client", "contribution"])
    return tables


def presence(valuation: Valuation) -> np.ndarray | None:
    """Return (rounds, clients): who played in each round's game. None unless the record holds them all."""
    record = valuation.record
    if not record.from_rounds or record.by_round is None:
        return None
    present = np.zeros((len(record.by_round) + 1, len(valuation.contributions)), dtype=bool)
    np.logical_or.at(present, record.columns["round"], record.coalitions)
    present = present[1:]  # Round 0 stands for the game of all rounds.
    return present if present.any() and not record.by_round[~present].any() else None
