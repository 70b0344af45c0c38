"""What a summary discloses, and what noise would cost its client, as the terminal shows them."""

import pandas as pd

from flce.core.text import listed
from flce.data.name_order import EMPTY
from flce.pipelines.terminal.console import out, show_table
from flce.summaries.file.summary import BLOCKS, SiteSummary, SummedColumn

MOST_LABELS = 5


def show_disclosure(summary: SiteSummary) -> None:
    """All of it is read from the summary, so that it shows no more and no less than the file does."""
    show_table(
        ["Column", "The file has sums of"], ((c.name, _told(c)) for c in summary.columns), text_columns=2
    )
    size, about = len(summary.terms), "about " * bool(summary.noise)
    random = summary.plan.random_features if summary.plan else 0
    out.print(
        f"\nFor each of {BLOCKS} random blocks of {about}{summary.n_rows:,} rows in all, it has "
        f"{size * (size + 1) // 2:,} sums. They give each column's mean and variance, each label's count, "
        "and how any two columns go together."
        + f" {random:,} random features count as columns."
        * bool(random)
    )
    if noise := summary.noise:
        out.print(
            f"The whole file is differentially private for each row, with ε = {noise.epsilon:g} and "
            f"δ = {noise.delta:g}."
        )
    else:
        out.print(
            "The sums are exact. They show what is true of all rows with a label, and someone who knows "
            "every other row can work out the last. Only --epsilon rules that out."
        )


def show_costs(costs: pd.DataFrame) -> None:
    rows = (
        ("no noise", f"{mean:.1%}", "")
        if epsilon == float("inf")
        else (f"{epsilon:g}", f"{mean:.1%}", f"{low:.1%} to {high:.1%}")
        for epsilon, mean, low, high in costs.itertuples()
    )
    show_table(["ε", "Variance predicted", "In ten trials"], rows)
    out.print(
        "\nThis is how much of the target's variance your file would predict by itself, on which your pay "
        "largely rests. The figures come from your bare rows, so keep them to yourself."
    )


def _told(column: SummedColumn) -> str:
    if column.kind == "number":
        codes = (
            f"; and how often {listed([*map(str, column.codes)], MOST_LABELS)} occurs, in case that is a code"
            * bool(column.codes)
        )
        return "its numbers" + ", and where they are missing" * column.has_missing + codes
    if column.embedded:
        return f"its {column.embedded.medium}s, as vectors of {column.embedded.width:,} numbers"
    labels, others = ([label or EMPTY for label in own] for own in (column.labels, column.others))
    if [*column.others.values()] == [1]:
        return listed([*labels, *others], MOST_LABELS)
    if not labels:
        return {"empty": "nothing", "withheld": "only a rough mean: there are too few rows for more"}.get(
            column.kind,
            "nothing" + f", but it tells the shares of {listed(others, MOST_LABELS)}" * bool(others),
        )
    merged = f", such as {listed(others, MOST_LABELS)}" * bool(others)
    return f"{listed(labels, MOST_LABELS)}; and all others together{merged}"
