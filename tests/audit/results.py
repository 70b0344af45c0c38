"""Valuations and saved results whose figures are known by hand."""

import html
import re
from dataclasses import replace
from pathlib import Path

import flce
from flce.audit.detectors.detector import Flag
from flce.audit.detectors.findings import Screening
from flce.audit.stored import Audit
from flce.core.game import BatchGame
from flce.pipelines.report.files import write_report


def additive(worth):
    """Return a valuation in which each client's contribution is its worth."""
    game = BatchGame(list(worth), lambda coalitions: coalitions @ [*map(float, worth.values())])
    return flce.estimate(game, method="individual")


def explained(worth):
    """Add all that a valuation on a test set holds. Neighbours are tied, and the slices are the clients."""
    names, total = list(worth), sum(worth.values())

    def parts(weights):
        return {label: {c: weight * worth[c] for c in names} for label, weight in weights.items()}

    return replace(
        additive(worth),
        kind="pooled",
        utility="auc",
        intervals={c: (0.9 * value, 1.1 * value) for c, value in worth.items()},
        ranks={c: (max(i - 1, 1), min(i + 1, len(names))) for i, c in enumerate(names, 1)},
        data={
            "name": f"{names[0]} and others",
            "digest": None,
            "rows": {c: 7_001 + i for i, c in enumerate(names)},
        },
        test_set={
            "rows": 913,
            "classes": {"ill": 13, "well": 900},
            "rows_by_site": {c: 301 + i for i, c in enumerate(names)},
            "folds": 1,
            "explain_by": "site",
        },
        uncertainty={
            "counted": {"test_rows": 4.0, "seeds": 3.0},
            "left_out": [],
            "largest": "test_rows",
            "precision": 5.0,
            "shares": {c: [0.5 * value / total, 1.25 * value / total] for c, value in worth.items()},
            "gain": [-0.01, 2 * total],
            "ties": {c: names[max(i - 1, 0) : i] + names[i + 1 : i + 2] for i, c in enumerate(names)},
            "summary": ["The test rows are the largest source."],
            "warnings": ["The gain may be zero."],
        },
        by_class=parts({"ill": 1.5, "well": -0.5}),
        slices=parts(dict.fromkeys(names, 1 / len(names))),
        by_site=parts({c: 2.0 + i for i, c in enumerate(names)}),
        half_rows={
            c: {"contribution": 0.7 * value, "share": 0.8 * value / total} for c, value in worth.items()
        },
    )


def audit_of(valuation, pot, flagged=()):
    """Divide a pot, and withhold from the flagged. Their evidence names every client."""
    evidence = f"It resembles {', '.join(valuation.contributions)}."
    screening = Screening(
        flags=[Flag(client=client, kind="shared rows", evidence=evidence, numbers={}) for client in flagged],
        notes=[],
        examined=sorted(valuation.contributions),
    )
    return Audit(screening=screening, withhold_flagged=bool(flagged)).with_payouts(valuation, pot)


def save(folder, worth, pot, flagged=(), statements=False):
    flce.save_valuation(valuation := additive(worth), folder)
    return write_report(valuation, audit_of(valuation, pot, flagged), Path(folder), statements=statements)


def statement_file(client, folder="out"):
    (path,) = Path(folder).glob(f"statements/statement-{client}--*.html")
    return path


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())
