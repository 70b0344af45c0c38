"""A valuation as a folder: `valuation.json`, and the utility evaluations in `utilities.parquet`."""

import json
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flce.core.errors import InputError
from flce.core.files import refuse_newer_format
from flce.core.folders import replacing_files, restore_interrupted, spare_booked
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import Record, TestNoise, Valuation
from flce.valuing.migrations import upgraded

FORMAT = 1
ARRAYS = ("by_round", "by_repeat", "gain_by_repeat", "sampling_margins")


def save_valuation(valuation: Valuation, folder: str | PathLike[str]) -> None:
    """Write the folder's two files, both or neither."""
    folder, record = Path(folder), valuation.record
    arrays: dict[str, Any] = {name: getattr(record, name) for name in ("rules", "curve", *ARRAYS)}
    arrays["test_noise"] = record.test_noise and vars(record.test_noise)
    if record.ownership:
        arrays["stakes"] = vars(record.ownership)
    with replacing_files(folder) as (new, _):
        spare_booked(folder, new)
        pq.write_table(utility_table(valuation), new / "utilities.parquet")
        text = to_json({"format": FORMAT, **valuation.to_dict(), **arrays})
        (new / "valuation.json").write_text(text, encoding="utf-8")


def load_valuation(folder: str | PathLike[str]) -> Valuation:
    """Read a folder that `--output` or `save_valuation` wrote, or that was downloaded from MLflow."""
    restore_interrupted(folder := Path(folder))
    try:
        saved = json.loads((folder / "valuation.json").read_bytes())
        refuse_newer_format(folder, saved["format"], FORMAT)
        saved = upgraded(saved)
        values = {field.name: saved[field.name] for field in fields(Valuation) if field.name != "record"}
        for name in ("intervals", "ranks"):
            values[name] = values[name] and {client: tuple(pair) for client, pair in values[name].items()}
        table = pq.read_table(folder / "utilities.parquet")
        arrays: dict[str, Any] = {n: None if saved[n] is None else np.array(saved[n]) for n in ARRAYS}
        noise = saved["test_noise"]
        ownership = ShardOwnership(**saved["stakes"]) if saved["stakes"] else None
        players = list(ownership.rows if ownership else values["contributions"])
        record = Record(
            _coalitions(table["members"].combine_chunks(), players),
            {name: table[name].to_numpy() for name in table.column_names if name != "members"},
            saved["curve"],
            **arrays,
            from_rounds="round" in table.column_names,  # The files have no other sign of it.
            test_noise=noise and TestNoise(np.array(noise["deviations"], float), noise["degrees"]),
            ownership=ownership,
            rules=saved["rules"],
        )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise InputError(f"{folder} does not hold a whole valuation: {error!r}.") from None
    return Valuation(**values, record=record)


def utility_table(valuation: Valuation) -> pa.Table:
    """Return a row per evaluation. Members are a list of names, since a name may hold any separator."""
    coalitions = valuation.record.coalitions
    offsets = np.append(0, coalitions.sum(axis=1).cumsum())
    names = pa.array(valuation.players, pa.large_string()).take(np.nonzero(coalitions)[1])
    return pa.table({"members": pa.LargeListArray.from_arrays(offsets, names), **valuation.record.columns})


def to_json(value: Any) -> str:
    """Serialise plain values, arrays and paths."""
    return json.dumps(value, indent=1, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))


def _coalitions(members: pa.Array, clients: list[str]) -> np.ndarray:
    columns = pc.index_in(members.flatten(), pa.array(clients, pa.large_string()))
    if columns.null_count:
        raise ValueError("a coalition names a client that has no contribution")
    coalitions = np.zeros((len(members), len(clients)), dtype=bool)
    coalitions[pc.list_parent_indices(members).to_numpy(), columns.to_numpy()] = True
    return coalitions
