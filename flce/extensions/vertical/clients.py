"""A vertical federation as something to value."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress
from flce.engines.catalogue import choose_engine
from flce.evaluators.fitted.fitter import CoalitionData, Fitter, JoinedColumns
from flce.extensions.vertical.federation import VerticalFederation
from flce.extensions.vertical.torch_fitter import TorchFitter
from flce.models.scikit import is_scikit_model
from flce.scoring.test_sets.test_set import TestSet
from flce.sources.settings import Settings
from flce.training.execution import Execution
from flce.training.job import Job, make_job
from flce.training.settings import Training
from flce.valuing.fitted_sources import FittedSource

VERFEDSV = "verfedsv"
TORCH_SETTINGS = {"model", "model_options", "hidden", "lr", "seed", "rounds", "local_epochs", "batch_size"}
"""What matters to a torch model that is trained in one place. The other settings are a server's."""


class JoinedData(FittedSource):
    """A model is fitted on each coalition's columns together. Every coalition is given the target."""

    def __init__(self, federation: VerticalFederation, settings: Settings, progress: Progress) -> None:
        if settings.method == VERFEDSV:
            raise InputError(
                "VerFedSV is the Shapley value of a utility of its own. Write --utility verfedsv, and leave "
                "out --method or choose one such as shapley."
            )
        self.federation = federation
        super().__init__(federation.names, federation.joined, settings, progress)
        if self.utility.reads != "test" and self.utility.name != VERFEDSV:
            raise InputError(
                f"The utility {self.utility.name} is for clients that hold different rows. With --vertical, "
                "use a test metric such as accuracy, or verfedsv."
            )

    def game(self) -> Game:
        return super().game() if self.is_scored else self._build(self.federation)

    def history(self) -> NoReturn:
        raise InputError(
            "This method reads the rounds of a training in which clients hold different rows. With "
            "--vertical, use a method such as shapley, and --utility verfedsv to train only once."
        )

    def other_folds(self) -> Sequence[VerticalFederation]:
        return [self.federation.on(fold) for fold in self.table.other_folds]

    def with_half_rows(self, client: str) -> NoReturn:
        raise InputError(
            "--half-rows is for clients that hold different rows. With --vertical, remove half of the people "
            "from one client's file and run again: only the coalitions with that client are retrained."
        )

    def describe(self) -> dict[str, Any]:
        federation, counts = self.federation, Counter(self.federation.owners)
        return {
            "name": federation.name,
            "digest": federation.digest,
            "task": federation.task,
            "rows": dict(federation.people),
            "columns": {name: counts[name] for name in federation.names},
            "target_holder": federation.target_holder,
        }

    @cached_property
    def _job(self) -> Job | None:
        """The training of a torch model on all columns, or None for a scikit-learn model."""
        if is_scikit_model(self.schema, self.settings):
            return None
        given = {name: value for name, value in self.settings.given().items() if name in TORCH_SETTINGS}
        return make_job(
            self.schema, Training.parse(given), Execution.part_of(self.settings).replace(threads=1)
        )

    def _training_settings(self) -> set[str]:
        return (
            super()._training_settings() if self._job is None else TORCH_SETTINGS - self._job.ignored_settings
        )

    def _fitter(self, training: Training, execution: Execution) -> Fitter:
        if (job := self._job) is None:
            return super()._fitter(training, execution)
        engine = choose_engine(execution.engine, job).name
        return TorchFitter(
            engine, job.fingerprint(None), self.schema, job.training, execution.replace(threads=1)
        )

    def _parts(self, test_set: TestSet) -> CoalitionData:
        (test,) = test_set.rows
        return JoinedColumns(self.federation.by_client(self.federation.rows), self.federation.by_client(test))
