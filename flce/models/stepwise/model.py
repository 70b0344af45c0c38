"""What a stepwise model declares. Its two halves, the client's and the server's, meet only in arrays.

To add one, write a subclass and list it in `catalogue.py`. It then serves pooled and live clients alike. Its
constructor's keyword-only parameters are its options.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from flce.core.tasks import AnyTask
from flce.data.federation import Samples
from flce.data.schema import Schema

Parts = dict[str, np.ndarray]
"""What a client computes in a step. Each array has a row for every model that it was given."""
Shapes = Mapping[str, tuple[str, tuple[int, ...]]]
"""The type of each such array, and its shape for one model."""
ClientStep = Callable[[np.ndarray, int], Parts]
"""From a stack of models and the number of the step."""
OVERVIEW = 0
"""The step in which a client tells what depends on no model. A live site answers it alike in all folds."""


class MalformedPart(Exception):
    """What a client sent makes no sense. The arguments are its position and the problem."""


class Pace(NamedTuple):
    seed: int
    rounds: int
    local_epochs: int


class Contributors(Protocol):
    """The clients, as the server's half sees them."""

    sizes: np.ndarray
    digest: str

    def ask(
        self, models: np.ndarray, members: np.ndarray, step: int
    ) -> Iterator[tuple[int, np.ndarray, Parts]]:
        """Yield each client's position, the coalitions that hold it, and what it computes for them."""


class StepCost(NamedTuple):
    """What fitting one coalition usually takes. It is counted, and never timed."""

    steps: int
    seconds: float
    model_bytes: int


class StepModel(ABC):
    """A model is one row of numbers or of bytes, so many of them make a stack."""

    name: ClassVar[str]
    engine: ClassVar[str]
    tasks: ClassVar[tuple[AnyTask, ...]]
    remedy: ClassVar[str]
    """What to do about any other task."""
    paced_by: ClassVar[tuple[str, ...]] = ()
    """The fields of `Pace` that it reads."""
    search_space: ClassVar[dict[str, dict[str, Any]]]
    disclosure: ClassVar[str]
    """What a site's plan says that its replies give away."""

    library = ""
    """The version of any library on which its results depend."""

    def __init__(self, schema: Schema, pace: Pace) -> None:
        self.schema, self.pace = schema, pace

    @classmethod
    def most_steps(cls, pace: Pace) -> int:
        return pace.rounds

    @classmethod
    def check_floor(cls, options: Mapping[str, Any], fewest: int, task: AnyTask | None) -> None:
        """Refuse options under which a figure would rest on too few rows. The task may not be known yet."""
        return

    @abstractmethod
    def client(self, rows: Samples, fewest: int) -> ClientStep:
        """Return a client's half. `fewest` is its floor: the least rows that may stand behind a figure."""

    @abstractmethod
    def shapes(self, step: int) -> Shapes: ...

    @abstractmethod
    def fit(self, clients: Contributors, coalitions: np.ndarray) -> np.ndarray:
        """Return the stack of the coalitions' models."""

    @abstractmethod
    def predict(self, models: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return float32 outputs (models, rows, outputs), as a torch model of this task would."""

    @abstractmethod
    def cost(self, sizes: np.ndarray) -> StepCost:
        """Return the cost of a coalition that holds half of the clients, which have so many rows."""

    @abstractmethod
    def numbers_a_model(self, n_rows: int) -> int:
        """Return about how many numbers are held while one model is fitted or run on so many rows."""


def as_table(features: np.ndarray) -> np.ndarray:
    """Images and other arrays count as a column for each of their numbers."""
    return np.asarray(features).reshape(len(features), -1)
