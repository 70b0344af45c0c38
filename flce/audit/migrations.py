"""What the audits that earlier releases stored lack, and what stands in for it."""

from pathlib import Path
from typing import Any

from flce.audit.detectors.screening import screen_record
from flce.valuing.saved import load_valuation

EARLIER_RULES = {"requires_gain": False, "withholds_unexamined": False, "marked_if_booked": False}
"""An audit that does not name one of these rules was paid without it, and is verified without it."""
NOBODY_EXAMINED = ("Nobody was examined", "No updates were examined")
"""How a note begins that says that no client could be cleared. Earlier audits have no other sign of it."""
NO_LABELS, LEFT_OUT = "Wrong labels were not looked for", "so it left out: "
"""The same for the test of labels, which alone clears the clients of a scikit-learn model."""


def upgraded(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the content of any `audit.json` in `folder` with every field that today's has."""
    saved = {**EARLIER_RULES, **saved}
    if (screening := saved.get("screening")) and "examined" not in screening:
        saved["screening"] = {**screening, "examined": _examined(screening["notes"], folder)}
    return saved


def _examined(notes: list[str], folder: Path) -> list[str]:
    if any(str(note).startswith(NOBODY_EXAMINED) for note in notes):
        return []
    valuation = load_valuation(folder)
    if valuation.kind == "table":
        return screen_record(valuation).examined
    of_labels = [*map(str, notes)] if valuation.kind == "scikit-learn" else []
    if any(note.startswith(NO_LABELS) for note in of_labels):
        return []
    left_out = "".join(f", {note.partition(LEFT_OUT)[2][:-1]}, " for note in of_labels)
    return sorted(client for client in valuation.contributions if f", {client}, " not in left_out)
