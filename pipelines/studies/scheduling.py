"""Running the cells that are not finished yet."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.evaluators.cluster.concurrency import spread
from flce.pipelines.studies.cell import Cell, CellRows, is_timed, load_design
from flce.pipelines.studies.store import CellStore

log = logging.getLogger("flce")


@dataclass(frozen=True)
class CellOutcome:
    status: Literal["run", "resumed", "failed"]
    rows: CellRows = field(default_factory=list)
    error: str = ""


def attempt(cell: Cell) -> CellOutcome:
    """Run one cell. It writes nothing but the cache of utilities, and a fault becomes its outcome."""
    if cell.unreadable:
        return CellOutcome("failed", error=cell.unreadable)
    try:
        rows = load_design(cell.design).measure(cell, **cell.options)
        # Through JSON, so that a cell's rows are the same whether it is run or resumed.
        return CellOutcome("run", json.loads(json.dumps(rows, default=lambda number: number.tolist())))
    except InputError as error:
        return CellOutcome("failed", error=str(error))
    except Exception as error:
        return CellOutcome("failed", error=f"{type(error).__name__}: {error}")


def execute(cells: Sequence[Cell]) -> Iterator[tuple[Cell, CellOutcome]]:
    """Yield each cell with its outcome, as it finishes. With a cluster, several run at once unless timed."""
    scheduler = next((cell.settings.scheduler for cell in cells if not is_timed(cell.design)), None)
    if scheduler:
        # A game's variants take turns, or each would train the coalitions that they share.
        variants = list(dict.fromkeys(cell.labels["variant"] for cell in cells))
        cells = sorted(cells, key=lambda cell: variants.index(cell.labels["variant"]))
    return spread(attempt, cells, scheduler)


def run_cells(
    name: str, cells: Sequence[Cell], store: CellStore | None, progress: Progress, *, resume: bool = True
) -> list[CellOutcome]:
    """Return an outcome per cell. Each success is stored at once; a failure is tried again next time."""
    outcomes: dict[str, CellOutcome] = {}
    for cell in cells:
        if store and resume and (rows := store.get(cell.key)) is not None:
            outcomes[cell.key] = CellOutcome("resumed", rows)
    remaining = list({c.key: replace(c, resume=resume) for c in cells if c.key not in outcomes}.values())
    progress.start(f"{name}: {len(remaining):,} of {len(cells):,} cells to run", len(remaining))
    errors = {""}
    for cell, outcome in execute(remaining):
        outcomes[cell.key] = outcome
        if store and outcome.status == "run":
            store.put(cell.key, outcome.rows)
        if outcome.error not in errors:
            errors.add(outcome.error)
            log.warning("The cell (%s) failed: %s", cell, outcome.error)
        progress.advance(1)
    return [outcomes[cell.key] for cell in cells]
