"""What the valuations that earlier releases stored lack, and what stands in for it."""

from typing import Any

from flce.core.features import SourceKind
from flce.core.scikit import ENGINE

OPTIONAL_FIELDS = (
    *("by_site", "traffic", "test_set", "uncertainty", "by_class", "slices", "half_rows"),
    *("gain_over_alone", "alone_and_together", "loss_without", "better_federation", "applicant", "more_data"),
    *("gain_by_repeat", "sampling_margins", "test_noise", "stakes"),
)


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the content of any `valuation.json` with every field that today's has."""
    saved = {**dict.fromkeys(OPTIONAL_FIELDS), "rules": 1, **saved}
    return {"kind": _kind(saved), **saved}


def _kind(saved: dict[str, Any]) -> SourceKind:
    data = saved["data"]
    if saved["traffic"] is not None:
        return "live"
    if "target_holder" in data:
        return "vertical"
    if "rows" in data:
        return "scikit-learn" if saved["engine"] == ENGINE else "pooled"
    return "table" if saved["utility"] == "given" else "recording"
