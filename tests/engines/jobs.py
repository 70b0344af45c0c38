"""Jobs with rows to run on, and the comparison of the batched engine with the reference engine."""

from dataclasses import dataclass

import numpy as np
import torch

from flce.data.federation import Federation, Samples
from flce.engines.batched.engine import BatchedEngine
from flce.engines.reference import ReferenceEngine
from flce.evaluators.federated import FederatedEvaluator
from flce.federated.pooled_group import PooledGroup
from flce.models.flat import count_trainable, flatten
from flce.scoring.test_sets.pooled import make_test_set
from flce.training.batches import shuffled_batches
from flce.training.job import Job, make_job
from tests.federations import make_federation

MEMBERS = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0]], dtype=bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class JobWithRows(Job):
    """A job, and the federation that a test runs it on."""

    federation: Federation

    @property
    def test(self):
        return self.federation.test


def job_for(federation=None, device="cpu", **settings):
    from flce.training.execution import Execution  # The CUDA tests import this file, and have no pydantic.
    from flce.training.settings import Training

    training = Training.parse({"batch_size": 16, **settings})
    federation = federation or make_federation()
    job = make_job(federation.schema, training, Execution(device=device, threads=1))
    return JobWithRows(**vars(job), federation=federation)


def engine_for(engine_type, job):
    return engine_type(job, list(job.federation.clients.values()))


def evaluator_for(engine_type, job):
    """Unlike `pooled_evaluator`, this keeps the clients in the order given."""
    clients = PooledGroup(job, job.federation.clients, engine_type.name)
    return FederatedEvaluator(clients, make_test_set(job.federation, job.own_metric))


def images(shape=(1, 16, 16), sizes=(20, 12, 5)):
    """Noise whose brightness tells three classes apart."""
    rng = np.random.default_rng(0)

    def draw(rows):
        targets = np.arange(rows) % 3
        features = rng.normal(size=(rows, *shape)) + targets.reshape(-1, 1, 1, 1) - 1
        return Samples(features.astype(np.float32), targets)

    clients = {f"c{i}": draw(rows) for i, rows in enumerate(sizes)}
    return Federation(clients, draw(30), "multiclass", ("a", "b", "c"))


def starts(job, count=3):
    """Return models that differ, so that a lane mistaken for another shows."""
    params, n = flatten(job.model).repeat(count, 1), count_trainable(job.model)
    params[:, :n] += 0.05 * torch.randn(count, n, generator=torch.Generator().manual_seed(0))
    return params.to(job.device)


def batches_of(job, number=1):
    return [shuffled_batches(size, number, job.training) for size in job.federation.sizes.tolist()]


def assert_agrees_with_reference(job, members=MEMBERS, batches=None, atol=2e-5):
    """Return the batched engine, once its updates and outputs have matched the reference engine's."""
    engine, reference = engine_for(BatchedEngine, job), engine_for(ReferenceEngine, job)
    params, batches = starts(job, len(members)), batches or batches_of(job)
    before = params.clone()
    with job.limit_threads():
        expected = reference.updates(params, members, batches)
        assert expected.abs().max() > 20 * atol
        torch.testing.assert_close(engine.updates(params, members, batches), expected, atol=atol, rtol=0)
        torch.testing.assert_close(
            engine.predict(params, job.test), reference.predict(params, job.test), atol=atol, rtol=1e-4
        )
    assert torch.equal(params, before)
    return engine
