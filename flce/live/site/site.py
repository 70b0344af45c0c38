"""A client's side of a live federation: it alone opens its file, and answers only what it has allowed."""

import hashlib
import json
import logging
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from flce.core.errors import InputError, Refusal
from flce.core.progress import collecting_warnings
from flce.core.user_code import summarise
from flce.live.protocol.messages import Arrays, Limits, OtherVersion, Reply, Request, StackTask, pack, unpack
from flce.live.protocol.plan import SitePlan
from flce.live.protocol.settings import SitePolicy
from flce.live.site.data import EncodedFile, SiteFile
from flce.live.site.networks import NetworkWork
from flce.live.site.simulated_attacks import SiteAttack
from flce.live.site.steps import StepWork
from flce.models.catalogue import MODELS
from flce.models.stepwise.catalogue import STEP_MODELS
from flce.training.execution import Execution, encoding_on

KEPT_WORKERS = 40
"""Each seed, fold and portion of the rows has an engine of its own. A message with more keeps them all."""
log = logging.getLogger("flce")


class Site:
    def __init__(
        self,
        data: Path,
        policy: SitePolicy,
        execution: Execution,
        *,
        plan: SitePlan | None,
        test: Path | None = None,
        reading: dict[str, Any] | None = None,
        attack: SiteAttack | None = None,
    ) -> None:
        """`plan` is what the site has approved. Only a rehearsal on the user's own files has none."""
        self.file = SiteFile(data, test, reading or {}, policy)
        self.farewell: Request | None = None
        """The server's last message, which holds the site's statement."""
        self.approved_columns: list[str] | None = None
        self._policy, self._execution, self._plan, self._attack = policy, execution, plan, attack
        self._encoded: EncodedFile | None = None
        self._workers: dict[object, NetworkWork | StepWork] = {}
        """The most recently used comes last."""
        self._passes = 0.0
        self._most_passes = min(
            filter(None, (policy.max_passes, plan.most_passes if plan else None)), default=None
        )

    def answer(self, message: bytes) -> bytes:
        """Return the reply to a request. Whatever goes wrong becomes an error in the reply."""
        started, request = time.perf_counter(), None
        facts: dict[str, Any]
        arrays: Arrays = {}
        with collecting_warnings() as warnings, encoding_on(self._execution.device):
            try:
                request, stacks = _read_request(message)
                facts, arrays = self._answer(request, stacks)
            except Exception as error:  # Files and users' models can raise anything.
                facts = {"error": self._explain(error)}
        policy = self._policy
        left = self._most_passes and int(self._most_passes - self._passes)
        reply = Reply(
            warnings=warnings if policy.share_errors else [],
            limits=Limits(
                max_models=policy.max_models,
                passes_left=left,
                min_part_rows=policy.min_part_rows,
                caps_work=bool(policy.max_models or policy.max_passes),
            ),
            seconds=time.perf_counter() - started,
            **facts,
        )
        packed = pack(reply, arrays)
        try:
            self._record(request, reply, arrays, packed)
        except OSError as error:  # Nothing leaves without a line in the log.
            return pack(Reply(error=f"It cannot write its log ({error.strerror})."))
        return packed

    def _answer(self, request: Request, stacks: Arrays) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if self._plan and (departure := self._plan.departure(request)):
            raise Refusal(
                f"It has approved another plan, from which this departs in the {departure}. It can join with "
                "an invitation to the new plan, which flce serve writes."
            )
        if request.kind == "finish":
            self.farewell = request
            return {}, {}
        if request.kind == "describe":
            self._encoded = None
            told = self.file.describe(request)
            if self.approved_columns not in (None, [column.name for column in told["description"].columns]):
                raise Refusal(
                    "Its file's columns have changed since it approved the plan. It must join again."
                )
            return told, {}
        encoded = self._encode(request)
        if request.kind == "prepare":
            holdings = [fold.holdings for fold in encoded.folds]
            return {"holdings": holdings[0], "other_holdings": holdings[1:]}, {}
        if request.kind == "deal":
            dealt = [[fold.holdings for fold in encoded.dealt(deal)] for deal in request.deals]
            return {"dealt": dealt, "holdings_digest": encoded.digest}, {}
        work = [(task, stacks.get(str(place), np.empty(0))) for place, task in enumerate(request.tasks)]
        self._accept(encoded, work)
        arrays: dict[str, np.ndarray] = {}
        for place, (task, stack) in enumerate(work):
            results = self._worker(encoded, task).do(task, stack)
            arrays |= {f"{place}.{name}": _narrowed(array) for name, array in results.items()}
        self._workers = dict(list(self._workers.items())[-max(KEPT_WORKERS, len(work)) :])
        return {"holdings_digest": encoded.digest}, arrays

    def _encode(self, request: Request) -> EncodedFile:
        wanted = request.model_copy(update={"kind": "prepare", "deals": [], "tasks": []})
        if self._encoded is None or self._encoded.request != wanted:
            self._encoded, self._workers = EncodedFile(self.file, wanted, self._attack), {}
        return self._encoded

    def _accept(self, encoded: EncodedFile, work: list[tuple[StackTask, np.ndarray]]) -> None:
        """Hold a message to the site's limits, before any of its work is done."""
        policy, n_models = self._policy, sum(len(stack) for _, stack in work)
        if policy.max_models and n_models > policy.max_models:
            raise Refusal(
                f"It takes at most {policy.max_models:,} models in a message, and was sent {n_models:,}. "
                "Lower --budget or --repeats."
            )
        passes = self._passes
        for task, stack in work:
            training, rows = task.settings, encoded.rows_for(task)
            if training.model not in (*MODELS, *STEP_MODELS, *policy.allow_model):
                raise Refusal(
                    f"It does not allow the model {training.model}. It can join with --allow-model."
                )
            if training.metric is not None or training.strategy not in ("fedavg", "fedprox"):
                raise Refusal("It runs no metric or strategy that the server names.")
            if task.is_joint and (task.action != "train" or task.portion or len(stack) > 1):
                raise Refusal(
                    "On all its rows it trains one model at a time, and tells nothing else of them."
                )
            if task.action in ("report", "order-test") and rows.test is None:
                raise Refusal("It holds no test rows.")
            passes += (
                rows.share_of(task.portion) * training.local_epochs * len(stack) * (task.action == "train")
            )
        if self._most_passes and passes > self._most_passes:
            raise Refusal(
                f"It has reached its limit of {self._most_passes:,} passes over its rows, counted from when "
                "it joined."
            )
        self._passes = passes

    def _worker(self, encoded: EncodedFile, task: StackTask) -> NetworkWork | StepWork:
        key = task.training, task.metric, task.deal, task.fold, task.portion, task.is_joint
        rows = encoded.rows_for(task)
        if found := self._workers.pop(key, None):
            self._workers[key] = found
        elif task.settings.model in STEP_MODELS:
            self._workers[key] = StepWork(task, rows, encoded.described[0].training_rows(None), self._policy)
        else:
            self._workers[key] = NetworkWork(task, rows, self._policy, self._execution, self._attack)
        return self._workers[key]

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
                and request.model_dump(
                    mode="json", exclude={"encodings", "statement"}, exclude_defaults=True
                ),
                "reply": reply.model_dump(mode="json", exclude_defaults=True),
                "arrays": {name: array.shape for name, array in arrays.items()},
                "bytes": len(packed),
                "sha256": hashlib.sha256(packed).hexdigest(),
            }
            with self._policy.log.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry, ensure_ascii=False) + "\n")


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Send counts in as few bytes as they need."""
    most = array.max(initial=0) if array.dtype == np.int32 else np.inf
    return array.astype(np.min_scalar_type(most)) if most < 2**16 else array


def _read_request(message: bytes) -> tuple[Request, Arrays]:
    try:
        header, stacks = unpack(message)
        return Request.model_validate(header), stacks
    except OtherVersion as error:
        raise Refusal(f"The server has flce {error.args[0]}, which is not this site's version.") from None
    except ValueError:
        raise Refusal("It was sent a malformed request.") from None
