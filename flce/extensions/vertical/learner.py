"""A torch model that is trained in one place, on its coalition's columns."""

from functools import cached_property

from flce.engines.catalogue import choose_engine
from flce.extensions.vertical.torch_fitter import TorchFitter
from flce.learners.fitted import FittedLearner
from flce.training.execution import Execution
from flce.training.job import Job, make_job
from flce.training.settings import Training

TORCH_SETTINGS = {"model", "model_options", "hidden", "lr", "seed", "rounds", "local_epochs", "batch_size"}
"""What matters to a torch model that is trained in one place. The other settings are a server's."""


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
