"""Training a torch model in one place on some columns, as a vertical federation's coalitions need."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import torch

from flce.core.errors import InputError
from flce.data.federation import Samples
from flce.data.schema import EXAMPLE_ROWS, Schema
from flce.evaluators.fitted.fitter import Fitter, Problem
from flce.federated.coordinator import Coordinator
from flce.federated.pooled_group import PooledGroup
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training
from flce.training.threads import torch_threads


@dataclass(frozen=True, eq=False)
class TorchFitter(Fitter):
    """Builds a model as wide as the coalition's columns, and trains it as a federation of one client."""

    schema: Schema
    training: Training
    execution: Execution

    start_seconds = 5.0

    def outputs(self, problem: Problem) -> np.ndarray:
        schema = replace(self.schema, example=problem.features.take(range(EXAMPLE_ROWS), axis=0, mode="wrap"))
        try:
            job = make_job(schema, self.training, self.execution)
        except InputError as error:
            raise InputError(
                f"{error} Each coalition has its own number of features, here {problem.features.shape[1]}, "
                "so give a class or function that takes n_features."
            ) from error
        clients = PooledGroup(job, {"": Samples(problem.features, problem.targets)}, self.execution.engine)
        with torch.no_grad():
            params = Coordinator(clients).play_all(np.ones((1, 1), dtype=bool))
            test = Samples(problem.test, np.zeros(len(problem.test), problem.targets.dtype))
            return np.asarray(clients.engine.predict(params, test)[0].cpu().numpy())

    def on_one_thread(self) -> AbstractContextManager[None]:
        return torch_threads(1)
