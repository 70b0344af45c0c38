"""The outcome of one check, and a comparison that names what differs."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np

MOST_PROBLEMS = 8


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "not checked"]
    detail: str
    """What was compared, or why it could not be."""
    problems: tuple[str, ...] = ()


def checked(name: str, detail: str, problems: Iterable[str]) -> Check:
    """Return a check that passed unless there are problems, of which the first few are kept."""
    found = list(islice(problems, MOST_PROBLEMS + 1))
    found[MOST_PROBLEMS:] = ["There are more."] * (len(found) > MOST_PROBLEMS)
    return Check(name, "failed" if found else "passed", detail, tuple(found))


def verdict(checks: list[Check], fingerprint: str | None, needed: Collection[str] = ()) -> dict[str, Any]:
    """Return the outcome of a verification, as `--json` prints it. The `needed` checks may not be skipped."""
    verified = all(c.status == "passed" if c.name in needed else c.status != "failed" for c in checks)
    return {"verified": verified, "fingerprint": fingerprint, "checks": [*map(asdict, checks)]}


def differences(place: str, stated: Any, expected: Any, tolerance: float = 0.0) -> Iterator[str]:
    """Name each place in nested mappings and sequences at which what is stated is not what is expected."""
    stated, expected = (
        v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in (stated, expected)
    )
    if isinstance(stated, Mapping) and isinstance(expected, Mapping):
        for key in {**expected, **stated}:
            yield from differences(f"{place}[{key!r}]", stated.get(key), expected.get(key), tolerance)
    elif isinstance(stated, list | tuple) and isinstance(expected, list | tuple):
        if len(stated) != len(expected):
            yield f"{place} has {len(stated):,} entries, but should have {len(expected):,}."
        else:
            for position, pair in enumerate(zip(stated, expected, strict=True)):
                yield from differences(f"{place}[{position}]", *pair, tolerance)
    elif not _same(stated, expected, tolerance):
        yield f"{place} is {_show(stated)}, but should be {_show(expected)}."


def _same(stated: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(stated, int | float) and isinstance(expected, float):
        is_close = stated == expected or abs(stated - expected) <= tolerance
        return is_close or (math.isnan(stated) and math.isnan(expected))
    return bool(stated == expected)


def _show(value: Any) -> str:
    return "absent" if value is None else repr(value)[:80]
