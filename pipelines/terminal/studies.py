"""A study's results, as the terminal shows them."""

from pathlib import Path

from flce.pipelines.studies.run import StudyResult
from flce.pipelines.terminal.console import out, show_table


def show_study(result: StudyResult, folder: Path) -> None:
    if result.findings:
        headline = result.findings.headline
        out.print(f"{result.study.name}: {headline.name}")
        names = [str(name) for name in headline.index.names if name != "dataset"]
        datasets = headline.index.unique("dataset")
        lines: dict[tuple[str, ...], dict[str, str]] = {}
        for row in headline.rename("value").reset_index().to_dict("records"):
            labels = tuple(str(row[name]) for name in names)
            lines.setdefault(labels, {})[row["dataset"]] = f"{row['value']:z.3f}"
        rows = [(*labels, *(line.get(dataset, "") for dataset in datasets)) for labels, line in lines.items()]
        show_table([*names, *datasets], rows, text_columns=len(names))
    counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items())
    out.print(f"\nCells: {counts}. Figures and tables: {folder}\n")
