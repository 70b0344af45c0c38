"""A training job: the model, the settings and the strategy. It holds no client's rows."""

import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING

import pytorch_lightning as pl
import torch

from flce.core.digests import digest
from flce.core.tasks import TASK_METRICS
from flce.data.schema import Schema
from flce.models.built_in import BuiltInModel
from flce.models.catalogue import build_model, ignored_settings, is_built_in, model_factory
from flce.models.fingerprint import code_digest
from flce.models.flat import count_trainable, flatten
from flce.models.outputs import OutputReader, output_reader
from flce.models.own import Plain
from flce.models.stacks import StackLayer, read_stack
from flce.scoring.metrics.metric import Metric
from flce.scoring.own_metric import make_metric
from flce.training.device import choose_device
from flce.training.strategies import STRATEGIES, FedAvg, build_strategy, find_strategy
from flce.training.threads import torch_threads, usable_cores

if TYPE_CHECKING:
    from flce.training.execution import Execution
    from flce.training.settings import Training


_building = threading.Lock()  # Initial weights come from torch's one global generator.


@dataclass(frozen=True, eq=False)
class Job:
    schema: Schema
    training: "Training"
    model: pl.LightningModule
    """Holds the initial weights, on the CPU. Engines copy it and never change it."""
    strategy: FedAvg
    device: torch.device
    threads: int
    own_metric: Metric | None = None
    """The user's function, or a built-in metric that is scored only on request."""
    device_is_auto: bool = False
    """Whether flce chose the device, and so may give up a GPU that fails."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the columns that engines score. A user's own metric comes last."""
        return TASK_METRICS[self.schema.task] + ((self.own_metric.name,) if self.own_metric else ())

    @cached_property
    def read_outputs(self) -> OutputReader:
        """Turns what the model's `forward` returns into (rows, outputs) of logits or predictions."""
        if isinstance(self.model, BuiltInModel):
            return OutputReader()
        return output_reader(self.model, self.schema)

    @cached_property
    def n_trainable(self) -> int:
        """A flat model holds this many trainable parameters, and then frozen ones and buffers."""
        return count_trainable(self.model)

    @cached_property
    def stack(self) -> list[StackLayer] | None:
        """The layers of a user's nn.Module, if it is only linear layers with activations between them."""
        if type(self.model) is not Plain or self.model.read.probabilities:
            return None
        return read_stack(self.model.network, self.schema.input_shape)

    @cached_property
    def has_infinite_state(self) -> bool:
        """Whether the initial model holds an infinity or NaN, as an attention mask does."""
        return not flatten(self.model).isfinite().all()

    @cached_property
    def ignored_settings(self) -> set[str]:
        """The training settings that this model does not use, and that a run's record should leave out."""
        return ignored_settings(self.model, self.schema, self.training)

    def fingerprint(self, test: object) -> str:
        """Digest all that a coalition's scores depend on, except its rows. `test` is the test rows' digest.

        Settings and strategy options at their defaults are left out, so that a release can add new ones
        and still find users' tuning studies and cells, whose keys hold this digest. One that changes a
        default has to change the cache's format version.
        """
        schema, training = self.schema, self.training
        data: list[object] = [test, schema.task, schema.n_outputs, schema.target_scale]
        digested_separately = {"model", "model_options", "metric", "strategy_options"}
        strategy: object
        if training.strategy in STRATEGIES:
            strategy = {
                option.name: value
                for option in fields(self.strategy)
                if (value := getattr(self.strategy, option.name)) != option.default
            }
        else:
            strategy = code_digest(find_strategy(training.strategy), self.strategy)
            digested_separately.add("strategy")
        settings = {
            name: value
            for name, field in type(training).model_fields.items()
            if name not in digested_separately | self.ignored_settings
            and (value := getattr(training, name)) != field.default
        }
        if is_built_in(training):
            model = training.model
        else:
            model = code_digest(model_factory(training), sorted(training.model_options.items()), self.model)
            data += schema.form.key
        return digest(data, settings, strategy, model, self.own_metric and self.own_metric.fingerprint)

    def limit_threads(self) -> AbstractContextManager[None]:
        return torch_threads(self.threads)


def make_job(schema: Schema, training: "Training", execution: "Execution") -> Job:
    with _building:
        model, strategy = build_model(schema, training, training.seed), build_strategy(training)
    metric = make_metric(training.metric, schema)
    threads = execution.threads or usable_cores()
    device = choose_device(execution)
    return Job(schema, training, model, strategy, device, threads, metric, execution.device_is_auto)
