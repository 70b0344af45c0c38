"""A client's side of a live federation: it alone opens its file, and answers only what its policy allows."""

import hashlib
import json
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flce.core.errors import InputError
from flce.core.progress import collecting_warnings
from flce.core.user_code import summarise
from flce.data.federation import Deal, Samples
from flce.data.limits import MAX_FOLDS
from flce.data.read.image_folders import held_out_folder
from flce.data.settings import TableSettings
from flce.data.sites.table import SiteTable
from flce.data.split.dealing import deal_at_site
from flce.federated.pooled_group import PooledGroup, clip
from flce.live.protocol.messages import (
    MOST_DEALS,
    MOST_ID_COLUMNS,
    Arrays,
    Limits,
    OtherVersion,
    Reply,
    Request,
    StackTask,
    holdings_digest,
    pack,
    schema_of,
    unpack,
)
from flce.live.protocol.payload import ModelPayload, read_metric
from flce.live.protocol.settings import SitePolicy
from flce.live.site.rows import Refusal, SiteRows
from flce.live.site.simulated_attacks import SiteAttack
from flce.models.catalogue import MODELS
from flce.scoring.sites.report import Report, ReportForm, site_metrics
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training

KEPT_CLIENTS = 40
"""Each seed, fold and portion of the rows has an engine of its own. A message with more keeps them all."""
log = logging.getLogger("flce")


@dataclass(eq=False)
class _Prepared:
    """The site's rows under one request's encodings."""

    request: Request
    folds: list[SiteRows]
    dealt: Callable[[Deal], list[SiteRows]]
    digest: str
    clients: dict[object, tuple[PooledGroup, ModelPayload]] = field(default_factory=dict)
    """The most recently used comes last."""

    def rows_for(self, task: StackTask) -> SiteRows:
        folds = self.dealt(task.deal) if task.deal else self.folds
        if task.fold >= len(folds):
            raise Refusal("It was asked about a fold that it does not have.")
        return folds[task.fold]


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
        self._data, self._reading, self._attack = data, reading or {}, attack
        self._test = test or held_out_folder(data)
        self._tables = lru_cache(maxsize=1)(self._read)
        self._prepared: _Prepared | None = None
        self._passes = 0.0

    def answer(self, message: bytes) -> bytes:
        """Return the reply to a request. Whatever goes wrong becomes an error in the reply."""
        started, request = time.perf_counter(), None
        facts: dict[str, Any]
        arrays: Arrays = {}
        with collecting_warnings() as warnings:
            try:
                request, stacks = _read_request(message)
                facts, arrays = self._answer(request, stacks)
            except Exception as error:  # Files and users' models can raise anything.
                facts = {"error": self._explain(error)}
        policy = self._policy
        left = policy.max_passes and int(policy.max_passes - self._passes)
        reply = Reply(
            name=self.name,
            warnings=warnings if policy.share_errors else [],
            limits=Limits(max_models=policy.max_models, passes_left=left, min_part_rows=policy.min_part_rows),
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
            self._tables.cache_clear()  # A new valuation begins, and the file may have been edited.
            self._prepared = None
            tables = self._tables_for(request)
            first, *others = (
                table.describe(policy.min_label_rows, policy.label_counts, policy.share_groups)
                for table in tables
            )
            parted = dict(islice(tables[0].parted_ids().items(), MOST_ID_COLUMNS))
            told = {"description": first, "other_descriptions": others, "parted_ids": parted}
            return told, {}
        prepared = self._prepare(request)
        if request.kind == "prepare":
            holdings = [fold.holdings for fold in prepared.folds]
            return {"holdings": holdings[0], "other_holdings": holdings[1:]}, {}
        if request.kind == "deal":
            dealt = [[fold.holdings for fold in prepared.dealt(deal)] for deal in request.deals]
            return {"dealt": dealt, "holdings_digest": prepared.digest}, {}
        work = [(task, stacks.get(str(place), np.empty(0))) for place, task in enumerate(request.tasks)]
        self._accept(prepared, work)
        arrays: dict[str, np.ndarray] = {}
        for place, (task, stack) in enumerate(work):
            arrays |= {f"{place}.{name}": array for name, array in self._do(prepared, task, stack).items()}
        prepared.clients = dict(list(prepared.clients.items())[-max(KEPT_CLIENTS, len(work)) :])
        return {"holdings_digest": prepared.digest}, arrays

    def _tables_for(self, request: Request) -> list[SiteTable]:
        """Return the site's table in each fold. The site's own encoder stands in for any that is named."""
        reading = dict(self._reading)
        if (encoder := request.table.get("encoder")) is None:
            reading.pop("encoder", None)
        elif "encoder" not in reading and encoder not in self._policy.allow_encoder:
            raise Refusal(f"It does not allow the encoder {encoder}. It can join with --allow-encoder.")
        settings = TableSettings.parse(request.table | reading)
        return self._tables(settings, request.seed, request.hold_out, request.folds)

    def _read(self, settings: TableSettings, seed: int, hold_out: bool, folds: int | None) -> list[SiteTable]:
        policy = self._policy
        read = partial(SiteTable, self._data, settings, seed=seed, test=self._test, private=policy.private)
        whole = cache(partial(read, hold_out=False))
        if not (hold_out and policy.label_counts):
            if hold_out and self._test:
                log.warning("%s is not used: scores would tell the counts of its classes.", self._test)
            return [whole()] * (folds or 1)
        if self._test and (folds or settings.latest):
            raise Refusal("It has its own test file, so --folds and --latest cannot apply. Leave them out.")
        tables = read(hold_out=True, folds=folds).in_each_fold()
        if policy.min_label_rows > 1 and tables[0].explains_by_an_id():
            raise Refusal("It does not name its test rows by an ID. Choose another column for --explain-by.")
        if too_few := [table for table in tables if 0 < table.n_test_groups < policy.min_label_rows]:
            log.warning(
                "Scores on %d test %s would give them away, so this site scores no models. "
                "Add rows, or lower --min-label-rows%s.",
                *(too_few[0].n_test_groups, "groups" if settings.group else "rows"),
                " or --folds" if folds else "",
            )
            # The other folds go too: their summaries, taken from that of all rows, would leave this one's.
            return [whole()] * len(tables)
        return tables

    def _prepare(self, request: Request) -> _Prepared:
        wanted = request.model_copy(update={"kind": "prepare", "deals": [], "tasks": []})
        if self._prepared is not None and self._prepared.request == wanted:
            return self._prepared
        if not len(request.encodings) == len(request.blocks) == (request.folds or 1):
            raise Refusal("The request lacks an encoding.")
        tables = self._tables_for(request)
        encoded = (
            table.encode(own, request.edges) for table, own in zip(tables, request.encodings, strict=True)
        )
        folds = [self._rows(request, fold, *rows, is_dealt=False) for fold, rows in enumerate(encoded)]
        all_rows = cache(partial(tables[0].encode_all, request.encodings[0], request.edges))
        dealt = lru_cache(MOST_DEALS)(partial(self._deal, request, all_rows))
        self._prepared = _Prepared(wanted, folds, dealt, holdings_digest([fold.holdings for fold in folds]))
        return self._prepared

    def _deal(self, request: Request, all_rows: Callable[[], Samples], deal: Deal) -> list[SiteRows]:
        """If any fold has too few test rows to hide among each other, the site scores no models in any."""
        if self._test or request.table.get("latest") or not 2 <= deal.folds <= MAX_FOLDS or deal.seed < 0:
            raise Refusal("It cannot deal its rows into such folds.")
        rows, fewest = all_rows(), self._policy.min_label_rows
        folds = deal_at_site(rows, deal, fewest)
        if min(len(kept) for kept, _ in folds) < fewest:
            folds = [(replace(rows, slices=None), test) for _, test in folds]
        n_tested = min(len(test if test.groups is None else np.unique(test.groups)) for _, test in folds)
        lacks_slices = request.table.get("explain_by") and rows.slices is None
        scores = request.hold_out and self._policy.label_counts and n_tested >= fewest and not lacks_slices
        return [self._rows(request, 0, kept, test if scores else None, is_dealt=True) for kept, test in folds]

    def _rows(
        self, request: Request, fold: int, rows: Samples, test: Samples | None, is_dealt: bool
    ) -> SiteRows:
        """`fold` says which of the request's encodings and blocks apply."""
        encoding, blocks = request.encodings[fold], request.blocks[fold]
        if self._attack:
            rows, test = self._attack.alter(rows, test, encoding, request.seed)
        facts = {"is_dealt": is_dealt}
        return SiteRows(rows, test, schema_of(encoding), blocks, request.seed, self._policy, **facts)

    def _accept(self, prepared: _Prepared, work: list[tuple[StackTask, np.ndarray]]) -> None:
        """Hold a message to the site's limits, before any of its work is done."""
        policy, n_models = self._policy, sum(len(stack) for _, stack in work)
        if policy.max_models and n_models > policy.max_models:
            raise Refusal(
                f"It takes at most {policy.max_models:,} models in a message, and was sent {n_models:,}. "
                "Lower --budget or --repeats."
            )
        passes = self._passes
        for task, stack in work:
            share = prepared.rows_for(task).share_of(task.portion)
            if task.action == "train":
                passes += self._training(task).local_epochs * len(stack) * share
        if policy.max_passes and passes > policy.max_passes:
            raise Refusal(f"It has reached its limit of {policy.max_passes:,} passes over its rows.")
        self._passes = passes

    def _training(self, task: StackTask) -> Training:
        """Read a task's settings, and refuse any that would run code which the site has not allowed."""
        training = Training.parse(json.loads(task.training))
        if training.model not in (*MODELS, *self._policy.allow_model):
            raise Refusal(f"It does not allow the model {training.model}. It can join with --allow-model.")
        if training.metric is not None or training.strategy not in ("fedavg", "fedprox"):
            raise Refusal("It runs no metric or strategy that the server names.")
        return training

    def _client(self, prepared: _Prepared, task: StackTask) -> tuple[PooledGroup, ModelPayload]:
        """The site trains as a group of one client, which is not told whose models it is sent."""
        key = task.training, task.metric, task.deal, task.fold, task.portion
        if (found := prepared.clients.pop(key, None)) is None:
            fold = prepared.rows_for(task)
            job = make_job(fold.schema, self._training(task), self._execution)
            job = replace(job, own_metric=read_metric(task.metric)) if task.metric else job
            rows, tests = fold.training_rows(task.portion), {self.name: fold.test} if fold.test else {}
            make_client = self._attack.client_type(rows) if self._attack else PooledGroup
            found = make_client(job, {self.name: rows}, self._execution.engine, tests), ModelPayload(job)
        prepared.clients[key] = found
        return found

    def _do(self, prepared: _Prepared, task: StackTask, stack: np.ndarray) -> dict[str, np.ndarray]:
        client, payload = self._client(prepared, task)
        if task.layout != payload.layout:
            raise Refusal("Its copy of the model has other layers or frozen weights than the server's.")
        if stack.dtype != np.float32 or stack.shape != (max(1, len(stack)), payload.size):
            raise Refusal(
                f"It was sent models as {stack.dtype} {stack.shape}, not of {payload.size:,} floats."
            )
        models = torch.from_numpy(payload.whole_models(stack)).to(client.job.device)
        job, test = client.job, prepared.rows_for(task).test
        with client.limit_threads():
            if task.action == "train":
                updates = client.updates(models, np.ones((len(stack), 1), dtype=bool), max(1, task.round))
                updates = self._protect(updates[:, 0].cpu(), job.n_trainable)
                return {"updates": payload.shrink(updates.numpy())}
            if task.action == "order-training":
                if not self._policy.label_counts or job.schema.task != "binary":
                    return {"orders": np.full((len(stack), 2), np.nan)}
                return {"orders": np.concatenate([client.order_training_rows(model) for model in models])}
            if test is None:
                raise Refusal("It holds no test rows.")
            if task.action == "order-test":
                return {"orders": client.order_test_rows(models)[self.name]}
            form = ReportForm(job.schema, site_metrics(job.schema, job.own_metric), task.in_detail, task.sums)
            return _narrowed(client.reports(models, form)[self.name], len(test.rows))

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
                and request.model_dump(mode="json", exclude={"encodings"}, exclude_defaults=True),
                "reply": reply.model_dump(mode="json", exclude_defaults=True),
                "arrays": {name: array.shape for name, array in arrays.items()},
                "bytes": len(packed),
                "sha256": hashlib.sha256(packed).hexdigest(),
            }
            with self._policy.log.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry, ensure_ascii=False) + "\n")


def _narrowed(report: Report, n_rows: int) -> Report:
    """Send counts of so many rows in as few bytes as they need."""
    kind = np.min_scalar_type(n_rows) if n_rows < 2**16 else np.int32
    return {name: array.astype(kind) if array.dtype == np.int32 else array for name, array in report.items()}


def _read_request(message: bytes) -> tuple[Request, Arrays]:
    try:
        header, stacks = unpack(message)
        return Request.model_validate(header), stacks
    except OtherVersion as error:
        raise Refusal(f"The server has flce {error.args[0]}, which is not this site's version.") from None
    except ValueError:
        raise Refusal("It was sent a malformed request.") from None
