"""The reference engine: a real Lightning Trainer per client. Slow, general, and the others' oracle."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.engines.lightning import fit_with_trainer
from flce.engines.local import RowReader, local_training, model_at, predictions, update_of
from flce.engines.steps import StepMaker
from flce.models.feeding import feed_of
from flce.training.batches import Batches
from flce.training.job import Job


class ReferenceEngine(Engine):
    name = "reference"

    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        super().__init__(job, clients)
        self._make_steps = StepMaker(job, clients[0])

    def capacity(self) -> int:
        return 1

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = params.new_zeros(*members.shape, params.shape[1])
        for coalition, client in np.argwhere(members):
            local = self._train(params[coalition], self.clients[client], batches[client])
            updates[coalition, client] = update_of(self.job, local, params[coalition])
        return updates

    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        return torch.stack([predict_rows(self.job, model, rows) for model in params])

    def _train(self, start: Tensor, samples: Samples, batches: Batches) -> Tensor:
        steps = self._make_steps(batches, RowReader(self.job, samples).in_order(batches.order))
        with local_training(self.job, batches):
            return fit_with_trainer(self.job, start, steps)


@torch.no_grad()
def predict_rows(job: Job, params: Tensor, rows: Samples) -> Tensor:
    """Return one flat model's outputs (rows, outputs)."""
    model, read, feed = model_at(job, params).eval(), job.read_outputs, feed_of(job.model)
    return predictions(job, lambda inputs: read(feed.call(model, inputs))[None], RowReader(job, rows))[0]
