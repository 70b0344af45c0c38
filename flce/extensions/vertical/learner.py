"""A torch model that is trained in one place, on its coalition's columns."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from flce.core.errors import InputError
from flce.data.federation import Samples
from flce.data.originals import Originals
from flce.data.schema import EXAMPLE_ROWS, Schema
from flce.engines.catalogue import choose_engine
from flce.evaluators.fitted.fitter import Fitter, Problem
from flce.federated.coordinator import Coordinator
from flce.federated.pooled_group import PooledGroup
from flce.joint.networks import NetworkPredictor, recipe_of
from flce.joint.predictor import Predictor
from flce.learners.fitted import FittedLearner
from flce.training.execution import Execution
from flce.training.job import Job, make_job
from flce.training.settings import Training
from flce.training.threads import torch_threads

TORCH_SETTINGS = {"model", "model_options", "hidden", "lr", "seed", "rounds", "local_epochs", "batch_size"}
"""What matters to a torch model that is trained in one place. The other settings are a server's."""


@dataclass(frozen=True, eq=False)
class TorchFitter(Fitter):
    """Builds a model as wide as the coalition's columns, and trains it as a federation of one client."""

    schema: Schema
    training: Training
    execution: Execution

    start_seconds = 5.0

    def outputs(self, problem: Problem) -> np.ndarray:
        clients, params = self._train(problem)
        with torch.no_grad():
            test = Samples(problem.test, np.zeros(len(problem.test), problem.targets.dtype))
            return np.asarray(clients.engine.predict(params, test)[0].cpu().numpy())

    def predictor(self, problem: Problem, schema: Schema, originals: Originals | None) -> Predictor:
        recipe = recipe_of(self.training, schema, self.training.seed)
        clients, params = self._train(problem)
        return NetworkPredictor.with_params(clients.job.model, params[0], schema, recipe)

    def _train(self, problem: Problem) -> tuple[PooledGroup, torch.Tensor]:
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
            return clients, Coordinator(clients).play_all(np.ones((1, 1), dtype=bool))

    def on_one_thread(self) -> AbstractContextManager[None]:
        return torch_threads(1)


class TorchInOnePlace(FittedLearner):
    @property
    def training_settings(self) -> set[str]:
        return {"metric", *TORCH_SETTINGS - self._job.ignored_settings}

    @property
    def _execution(self) -> Execution:
        return Execution.part_of(self.settings).replace(threads=1)

    @cached_property
    def _job(self) -> Job:
        """The training on all columns."""
        given = {name: value for name, value in self.settings.given().items() if name in TORCH_SETTINGS}
        return make_job(self.clients.schema, Training.parse(given), self._execution)

    def _fitter(self) -> TorchFitter:
        job, execution = self._job, self._execution
        engine = choose_engine(execution.engine, job).name
        return TorchFitter(engine, job.fingerprint(None), job.schema, job.training, execution)
