"""A client's side of a live federation: it alone opens its file, and answers only what its policy allows."""

import hashlib
import json
import logging
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.user_code import resolve, summarise
from flce.data.cheats import claimed_rows
from flce.data.federation import Samples
from flce.data.settings import TableSettings
from flce.data.site_table import SiteTable
from flce.federated.client import Client
from flce.federated.divided_rows import DividedRows
from flce.federated.divisions import Division
from flce.federated.pooled import clip
from flce.federated.tallies import summarise_targets
from flce.live.cheating import SiteAttack, make_client
from flce.live.messages import (
    Arrays,
    Holdings,
    Limits,
    OtherVersion,
    Reply,
    Request,
    Task,
    TestSets,
    pack,
    unpack,
)
from flce.live.schemas import label_shares, schema_of
from flce.live.settings import SitePolicy
from flce.live.travel import Travel, read_metric
from flce.models.catalogue import MODELS
from flce.models.fingerprint import code_digest
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training

KEPT_CLIENTS = 40
"""Each seed of a valuation has a model and an engine of its own."""
log = logging.getLogger("flce")


class Refusal(InputError):
    """The site will not do what was asked. The message quotes no data, so the server may read it."""


@dataclass(eq=False)
class _Prepared:
    """The site's rows under one encoding."""

    request: Request
    rows: Samples
    test: DividedRows | None
    holdings: Holdings
    clients: dict[tuple[str, str | None], tuple[Client, Travel]] = field(default_factory=dict)


class Site:
    def __init__(
        self,
        name: str,
        data: Path,
        policy: SitePolicy,
        execution: Execution,
        *,
        test: Path | None = None,
        reading: dict[str, Any] | None = None,
        attack: SiteAttack | None = None,
    ) -> None:
        """`reading` holds table settings that are particular to this site's files, such as `encoding`."""
        self.name, self._policy, self._execution = name, policy, execution
        self._data, self._test, self._reading, self._attack = data, test, reading or {}, attack
        self._table = lru_cache(maxsize=1)(self._read)
        self._prepared: _Prepared | None = None
        self._passes = 0

    def answer(self, message: bytes) -> bytes:
        """Return the reply to a request. Whatever goes wrong becomes an error in the reply."""
        started, request = time.perf_counter(), None
        facts: dict[str, Any]
        arrays: Arrays = {}
        with _warnings() as warnings:
            try:
                request, stacks = _read_request(message)
                facts, arrays = self._answer(request, stacks)
            except Exception as error:  # Files and users' models can raise anything.
                facts = {"error": self._explain(error)}
        left = self._policy.max_passes and self._policy.max_passes - self._passes
        reply = Reply(
            name=self.name,
            warnings=warnings if self._policy.share_errors else [],
            limits=Limits(max_models=self._policy.max_models, passes_left=left),
            seconds=time.perf_counter() - started,
            **facts,
        )
        packed = pack(reply, arrays)
        try:
            self._record(request, reply, arrays, packed)
        except OSError as error:  # Nothing leaves without a line in the log.
            return pack(Reply(name=self.name, error=f"It cannot write its log ({error.strerror})."))
        return packed

    def _answer(self, request: Request, stacks: Arrays) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        policy = self._policy
        if request.kind == "hello":
            return {}, {}
        if request.kind == "describe":
            self._table.cache_clear()  # A new valuation begins, and the file may have been edited.
            self._prepared = None
            return {
                "description": self._table_for(request).describe(policy.min_label_rows, policy.label_counts)
            }, {}
        prepared = self._prepare(request)
        if request.kind == "prepare":
            return {"holdings": prepared.holdings}, {}
        work = [(task, stacks.get(str(place), np.empty(0))) for place, task in enumerate(request.tasks)]
        self._accept(work)
        arrays: dict[str, np.ndarray] = {}
        for place, (task, stack) in enumerate(work):
            arrays |= {f"{place}.{name}": array for name, array in self._do(prepared, task, stack).items()}
        return {"holdings_digest": prepared.holdings.digest}, arrays

    def _table_for(self, request: Request) -> SiteTable:
        return self._table(TableSettings.parse(request.table | self._reading), request.seed, request.hold_out)

    def _read(self, settings: TableSettings, seed: int, hold_out: bool) -> SiteTable:
        policy = self._policy
        read = partial(SiteTable, self._data, settings, seed=seed, test=self._test, private=policy.private)
        if hold_out and policy.label_counts:
            table = read(hold_out=True)
            if not 0 < table.n_test_rows < policy.min_label_rows:
                return table
            log.warning(
                "Scores on %d test rows would give them away, so this site scores no models. "
                "Add rows, or lower --min-label-rows.",
                table.n_test_rows,
            )
        elif hold_out and self._test:
            log.warning("%s is not used: scores would tell the counts of its classes.", self._test)
        return read(hold_out=False)

    def _prepare(self, request: Request) -> _Prepared:
        wanted = request.model_copy(update={"kind": "prepare", "tasks": []})
        if self._prepared is not None and self._prepared.request == wanted:
            return self._prepared
        if request.encoding is None:
            raise Refusal("The request holds no encoding.")
        table, policy, schema = self._table_for(request), self._policy, schema_of(request.encoding)
        rows, test = table.encode(request.encoding)
        if len(rows) < policy.min_label_rows:
            raise Refusal("It has so few rows that a summary would give them away.")
        if self._attack:
            rows = self._attack.alter(rows, request.encoding, request.seed)
        divided = test and DividedRows(test, schema, request.blocks, policy.min_label_rows)
        holdings = Holdings(
            n_rows=claimed_rows(len(rows), rows.cheat),
            rows_digest=digest(rows.digest, policy.clip, policy.noise) if policy.clip else rows.digest,
            test_digest=test.digest if test else None,
            n_test_rows=len(test) if test else 0,
            test_sums=summarise_targets(test.targets, schema).sums.tolist() if test else [],
            test_sets=_test_sets(divided.division) if divided else None,
            label_shares=label_shares(rows.targets, schema).tolist() if policy.label_counts else None,
            mean_row=_mean_row(rows, policy.min_label_rows) if policy.label_counts else None,
            is_noisy=bool(policy.noise),
            models={name: code_digest(resolve("model", name)) for name in policy.allow_model},
        )
        self._prepared = _Prepared(wanted, rows, divided or None, holdings)
        return self._prepared

    def _accept(self, work: list[tuple[Task, np.ndarray]]) -> None:
        """Hold a message to the site's limits, before any of its work is done."""
        policy, n_models = self._policy, sum(len(stack) for _, stack in work)
        if policy.max_models and n_models > policy.max_models:
            raise Refusal(
                f"It takes at most {policy.max_models:,} models in a message, and was sent {n_models:,}. "
                "Lower --budget or --repeats."
            )
        trained = ((self._training(task), stack) for task, stack in work if task.action == "train")
        passes = self._passes + sum(training.local_epochs * len(stack) for training, stack in trained)
        if policy.max_passes and passes > policy.max_passes:
            raise Refusal(f"It has reached its limit of {policy.max_passes:,} passes over its rows.")
        self._passes = passes

    def _training(self, task: Task) -> Training:
        """Read a task's settings, and refuse any that would run code which the site has not allowed."""
        training = Training.parse(json.loads(task.training))
        if training.model not in (*MODELS, *self._policy.allow_model):
            raise Refusal(f"It does not allow the model {training.model}. It can join with --allow-model.")
        if training.metric is not None or training.strategy not in ("fedavg", "fedprox"):
            raise Refusal("It runs no metric or strategy that the server names.")
        return training

    def _client(self, prepared: _Prepared, task: Task) -> tuple[Client, Travel]:
        if (key := (task.training, task.metric)) not in prepared.clients:
            assert prepared.request.encoding is not None
            job = make_job(schema_of(prepared.request.encoding), self._training(task), self._execution)
            job = replace(job, own_metric=read_metric(task.metric)) if task.metric else job
            test = prepared.test.rows if prepared.test else None
            client = make_client(self.name, job, prepared.rows, test, self._execution.engine)
            prepared.clients = dict(list(prepared.clients.items())[1 - KEPT_CLIENTS :])
            prepared.clients[key] = client, Travel(job)
        return prepared.clients[key]

    def _do(self, prepared: _Prepared, task: Task, stack: np.ndarray) -> dict[str, np.ndarray]:
        client, travel = self._client(prepared, task)
        if task.layout != travel.layout:
            raise Refusal("Its copy of the model has other layers or frozen weights than the server's.")
        if stack.dtype != np.float32 or stack.shape != (max(1, len(stack)), travel.size):
            raise Refusal(
                f"It was sent models as {stack.dtype} {stack.shape}, not of {travel.size:,} floats."
            )
        models = torch.from_numpy(travel.whole_models(stack)).to(client.job.device)
        if task.action == "train":
            updates = self._protect(client.train(models, max(1, task.round)).cpu(), client.job.n_trainable)
            return {"updates": travel.shrink(updates.numpy())}
        if task.action == "order-training":
            if not self._policy.label_counts or client.job.schema.task != "binary":
                return {"orders": np.full((len(stack), 2), np.nan)}
            return {"orders": client.order_training_rows(models)}
        if prepared.test is None:
            raise Refusal("It holds no test rows.")
        if task.action == "order-test":
            return {"orders": client.order_test_rows(models)}
        if task.action == "report":
            return _narrowed(client.report(models, prepared.test, sums=task.sums), len(prepared.test.rows))
        return _narrowed(client.score(models, sums=task.sums)._asdict(), len(prepared.test.rows))

    def _protect(self, updates: torch.Tensor, n_trainable: int) -> torch.Tensor:
        """Clip each update and add noise. Unlike the noise of a simulation, the server cannot repeat it."""
        if limit := self._policy.clip:
            if updates[:, n_trainable:].any():
                raise Refusal(
                    "It clips its updates, and the model keeps statistics of the rows, which it cannot clip. "
                    "Use LayerNorm or GroupNorm in place of BatchNorm."
                )
            trainable = updates[:, :n_trainable]
            clip(trainable, limit)
            if deviation := self._policy.noise * limit:
                rng = np.random.default_rng(secrets.randbits(128))
                trainable += deviation * torch.from_numpy(rng.standard_normal(trainable.shape, np.float32))
        return updates

    def _explain(self, error: Exception) -> str:
        message = str(error) if isinstance(error, InputError) else f"It failed ({summarise(error)})."
        if self._policy.share_errors:
            return message
        log.error("%s", message)
        if isinstance(error, Refusal):
            return message
        return (
            "It could not read its data or run the model. Check --target and the other columns that you "
            "named. The site's own screen shows the cause, which it does not share."
        )

    def _record(self, request: Request | None, reply: Reply, arrays: Arrays, packed: bytes) -> None:
        """Log all of the reply's JSON, and the shape of each array."""
        if self._policy.log is not None:
            entry = {
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "request": request
                and request.model_dump(mode="json", exclude={"encoding"}, exclude_defaults=True),
                "reply": reply.model_dump(mode="json", exclude_defaults=True),
                "arrays": {name: array.shape for name, array in arrays.items()},
                "bytes": len(packed),
                "sha256": hashlib.sha256(packed).hexdigest(),
            }
            with self._policy.log.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry, ensure_ascii=False) + "\n")


def _narrowed(arrays: Mapping[str, np.ndarray | None], n_rows: int) -> dict[str, np.ndarray]:
    """Leave out what is absent, and send counts of so many rows in as few bytes as they need."""
    kind = np.min_scalar_type(n_rows) if n_rows < 2**16 else np.int32
    present = {name: array for name, array in arrays.items() if array is not None}
    return {name: array.astype(kind) if array.dtype == np.int32 else array for name, array in present.items()}


def _test_sets(division: Division) -> TestSets:
    return TestSets(
        n_blocks=division.n_blocks,
        slices=list(division.slices),
        targets=division.targets.tolist(),
        digest=division.digest,
    )


def _mean_row(rows: Samples, fewest: int) -> list[float]:
    """A missing number and an absent label are encoded as 0. The mean of fewer others would show them."""
    is_common = np.count_nonzero(rows.features, axis=0) >= fewest
    return [*map(float, rows.features.mean(axis=0, dtype=np.float64) * is_common)]


def _read_request(message: bytes) -> tuple[Request, Arrays]:
    try:
        header, stacks = unpack(message)
        return Request.model_validate(header), stacks
    except OtherVersion as error:
        raise Refusal(f"The server has flce {error.args[0]}, which is not this site's version.") from None
    except (ValueError, ValidationError):
        raise Refusal("It was sent a malformed request.") from None


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collect the warnings that are logged meanwhile."""
    handler = _Collector()
    log.addHandler(handler)
    try:
        yield handler.messages
    finally:
        log.removeHandler(handler)
