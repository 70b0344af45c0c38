"""The record that a site keeps of its summaries: a line of JSON for each. It stays at the site."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from pydantic import Field

from flce.core.errors import InputError
from flce.data.checked import Checked, first_problem, read_versioned
from flce.summaries.file.summary import SiteSummary
from flce.summaries.site.mechanism import DELTA, epsilon_of, rho_of

FORMAT = 1
SUFFIX = ".summaries.jsonl"


class Release(Checked):
    format: int = FORMAT
    time: str
    output: str | None
    digest: str
    epsilon: Annotated[float, Field(gt=0)] | None
    """None if the sums were exact."""
    rho: Annotated[float, Field(gt=0, le=1e3)] | None
    """The same cost in the form that adds up."""


def read_record(path: Path) -> list[Release]:
    releases = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            releases.append(Release.model_validate(read_versioned(line, path, FORMAT)))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"Line {number} of {path} is not the record of a summary: {first_problem(error)}. Restore "
                "the file, or name the right one with --log."
            ) from None
    return releases


def enter(path: Path, summary: SiteSummary, output: Path | None, *, again: bool) -> list[Release]:
    """Add a summary before anyone can see it, and return the record. The same file again tells nothing."""
    epsilon = summary.noise.epsilon if summary.noise else None
    release = Release(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        output=output and str(output),
        digest=summary.digest,
        epsilon=epsilon,
        rho=epsilon and rho_of(epsilon),
    )
    with _locked(path):
        earlier = read_record(path)
        if any(each.digest == release.digest for each in earlier):
            return earlier
        if earlier and not again:
            raise InputError(_why_once(path, earlier, release))
        with path.open("a", encoding="utf-8") as file:
            file.write(release.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
    return [*earlier, release]


def describe_spending(releases: Sequence[Release]) -> str:
    count = f"{len(releases)} summar{'y' if len(releases) == 1 else 'ies'}"
    rhos = [release.rho for release in releases if release.rho]
    if len(rhos) < len(releases):
        return f"{count}, {'not all with' if rhos else 'without'} noise, so no ε holds for its rows"
    return f"{count}, which spent ε = {epsilon_of(rhos):.3g} in all, at δ = {DELTA:g}"


def _why_once(path: Path, earlier: Sequence[Release], release: Release) -> str:
    risk = (
        f"With this one it would have {describe_spending([*earlier, release])}."
        if all(each.rho for each in (*earlier, release))
        else "The difference between two exact summaries gives away the rows that only one of them holds, "
        "and noise cannot take back an exact one."
    )
    return (
        f"{path} records a summary from {earlier[-1].time[:10]}, and a site should answer once. {risk} Send "
        "the earlier file. If nobody has seen it, or the rows are all new, or you accept that, add --again."
    )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            yield
    except OSError as error:
        raise InputError(
            f"Cannot keep the record {path}: {error.strerror}. Name another with --log."
        ) from None
