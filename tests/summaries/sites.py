"""Made-up sites, and their summaries without a file or a record."""

from pathlib import Path

import numpy as np
import pandas as pd

from flce.summaries.file.plan import read_plan
from flce.summaries.settings import SummarySettings
from flce.summaries.site.mechanism import Mechanism
from flce.summaries.site.noisy import noisy_summary
from flce.summaries.site.reading import read_site
from flce.summaries.site.summarize import make_summary, read_rows

PLAN = """
target: y
columns:
  age: {min: 0, max: 110}
  dose: {min: -5, max: 5}
  ward: {labels: [a, b, c]}
  y: {labels: [no, yes]}
"""


def patients(n_rows, seed=0, task="binary"):
    rng = np.random.default_rng([seed, n_rows])
    table = pd.DataFrame({"age": rng.integers(20, 80, n_rows), "dose": rng.normal(size=n_rows).round(2)})
    table["ward"] = rng.choice([*"abc"], n_rows, p=[0.5, 0.3, 0.2])
    score = (table.age - 50) / 20 + table.dose + (table.ward == "b") + rng.normal(size=n_rows)
    classes = {
        "binary": np.where(score > 0, "yes", "no"),
        "multiclass": pd.cut(score, [-99, -1, 1, 99], labels=[*"pqr"]),
    }
    return table.assign(y=np.asarray(classes.get(task, score.round(2))))


def summary_of(table, **settings):
    chosen = SummarySettings.parse({"target": "y"} | settings)
    return make_summary(read_rows(table, chosen), chosen)


def write_plan(text=PLAN):
    Path("plan.yaml").write_text(text)
    return Path("plan.yaml")


def planned_rows(table, plan=PLAN):
    return read_site(table, SummarySettings(), read_plan(write_plan(plan)))


def rehearsed(table, epsilon, seed=0, plan=PLAN):
    """Return a noisy summary that is the same in every run."""
    rng = np.random.default_rng(seed)
    return noisy_summary(planned_rows(table, plan), Mechanism(epsilon, rng), rng)
