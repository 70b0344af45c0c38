"""The files of a valuation, which go to MLflow and to --output alike."""

import json
from pathlib import Path

import pandas as pd

from flce.core.figures import draw_learning_curve
from flce.core.valuation import Valuation
from flce.games.table import EXACT_MEMBERS, PREVIEW_ROWS, reads_back
from flce.pipelines.outputs.spreadsheets import as_text, write_csv
from flce.valuing.saved import save_valuation, utility_table


def write_valuation(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the record, and also tables and charts, since MLflow cannot preview Parquet."""
    save_valuation(valuation, folder)
    write_views(valuation, folder, figures=figures)


def write_views(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the tables and charts that follow from the record alone."""
    write_csv(valuation.to_frame().reset_index(), folder / "contributions.csv")
    preview = utility_table(valuation).slice(0, PREVIEW_ROWS).to_pandas()
    members = preview.pop("members")
    preview.insert(0, "coalition", members.map("+".join))
    if not all(as_text(name) == name and reads_back(name) for name in valuation.contributions):
        preview[EXACT_MEMBERS] = [json.dumps(list(names), ensure_ascii=False) for names in members]
    write_csv(preview, folder / "utilities.csv")
    if (by_round := valuation.record.by_round) is not None:
        frame = pd.DataFrame(by_round, range(1, len(by_round) + 1), list(valuation.contributions))
        tidy = frame.stack().rename_axis(["round", "client"]).reset_index(name="contribution")
        write_csv(tidy, folder / "by_round.csv")
    if figures:
        valuation.plot().savefig(folder / "contributions.png")
        if scores := valuation.record.curve.get(valuation.utility):
            draw_learning_curve(scores, valuation.utility).savefig(folder / "learning_curve.png")
