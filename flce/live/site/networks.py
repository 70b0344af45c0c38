"""A site's work on stacks of torch models: training them, and scoring them on its test rows."""

import secrets
from dataclasses import replace

import numpy as np
import torch

from flce.core.errors import Refusal
from flce.core.memory import Halving
from flce.federated.pooled_group import PooledGroup, clip
from flce.live.protocol.messages import StackTask
from flce.live.protocol.payload import ModelPayload, read_metric
from flce.live.protocol.settings import SitePolicy
from flce.live.site.rows import SiteRows
from flce.live.site.scoring import OWN, score_stack
from flce.live.site.simulated_attacks import SiteAttack
from flce.training.execution import Execution
from flce.training.job import make_job


class NetworkWork:
    """The site trains as a group of one client, which is not told whose models it is sent."""

    def __init__(
        self,
        task: StackTask,
        fold: SiteRows,
        policy: SitePolicy,
        execution: Execution,
        attack: SiteAttack | None,
    ) -> None:
        job = make_job(fold.schema, task.settings, execution)
        job = replace(job, own_metric=read_metric(task.metric)) if task.metric else job
        rows, tests = fold.training_rows(task.portion), {OWN: fold.test} if fold.test else {}
        make_client = attack.client_type(rows) if attack else PooledGroup
        self._client = make_client(job, {OWN: rows}, execution.engine, tests)
        self._payload = ModelPayload(job)
        self._policy, self._stacks = policy, Halving("working on the server's models")

    def do(self, task: StackTask, stack: np.ndarray) -> dict[str, np.ndarray]:
        payload = self._payload
        if task.layout != payload.layout:
            raise Refusal("Its copy of the model has other layers or frozen weights than the server's.")
        if stack.dtype != np.float32 or stack.shape != (max(1, len(stack)), payload.size):
            raise Refusal(
                f"It was sent models as {stack.dtype} {stack.shape}, not of {payload.size:,} floats."
            )
        parts = list(self._stacks.parts(len(stack), lambda part: self._answer(task, stack[part])))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _answer(self, task: StackTask, stack: np.ndarray) -> dict[str, np.ndarray]:
        """Each array of the answer has a row for each model."""
        client, payload, job = self._client, self._payload, self._client.job
        # The engine moves models to a GPU as it needs them, so none is lost if that fails.
        models = torch.from_numpy(payload.whole_models(stack))
        with client.limit_threads():
            if task.action == "train":
                updates = client.updates(models, np.ones((len(stack), 1), dtype=bool), max(1, task.round))
                updates = self._protect(updates[:, 0], job.n_trainable)
                return {"updates": payload.shrink(updates.numpy())}
            return score_stack(client, task, models, job.schema, job.own_metric, self._policy)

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
