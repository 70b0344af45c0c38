"""A federation: each client's encoded rows, and the server's test set."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from flce.core.digests import digest
from flce.core.tasks import AnyTask
from flce.data.cheats import Cheat, digested_parts
from flce.data.lazy import LazyRows, content_digest, read_rows
from flce.data.row_form import RowForm
from flce.data.schema import EXAMPLE_ROWS, Column, Schema

if TYPE_CHECKING:  # Engines also run where pydantic is not installed.
    from flce.data.encoding import SavedEncoding
    from flce.data.intake import Intake
    from flce.data.originals import Originals

UNNAMED = "own"
"""The name of a user's data that no single file names."""
Weighting = Literal["rows", "site"]


class Deal(NamedTuple):
    """One way to deal all rows into folds."""

    folds: int
    seed: int


@dataclass(frozen=True, eq=False)
class Samples:
    """Encoded rows. The arrays are C-contiguous and must not be changed."""

    features: np.ndarray | Any
    """float32 (rows, width) for tables, (rows, channels, height, width) for images, or int64 token ids.

    Rows that have several fields, or are read as they are needed, are `LazyRows`.
    """
    targets: np.ndarray
    """(rows,): int64 class numbers, or float32 standardised values. In an `ArrayTask`, (rows, ...)."""
    cheat: Cheat | None = None
    """How the client that holds these rows cheats, in a simulated attack."""
    groups: np.ndarray | None = None
    """(rows,): whole numbers. Rows that share one, such as a patient's visits, are resampled together."""
    slices: np.ndarray | None = None
    """(rows,): as text, each test row's value in the column that contributions are broken down by."""
    digests_type: bool = False
    """Whether integer features have another digest than the floats that they equal, as in a recording."""
    blocks: np.ndarray | None = None
    """(rows,): each dealt test row's block, which is the same in every deal."""
    dealt_from: str = ""
    """With `blocks`, the digest of all the rows that were dealt."""
    origins: np.ndarray | None = None
    """(rows,): each row's position in the user's own table."""

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def digest(self) -> str:
        """A fingerprint of everything that training reads. It does not depend on any name."""
        content = content_digest(self.features, self.targets, as_stored=self.digests_type)
        return digest(content, self.features.shape, *digested_parts(self.cheat))

    @property
    def is_honest(self) -> bool:
        """Whether the client sends the updates that its rows give."""
        return self.cheat is None

    def take(self, rows: np.ndarray) -> "Samples":
        """Return the rows at some positions."""
        return replace(
            self,
            features=self.features[rows],
            targets=self.targets[rows],
            groups=None if self.groups is None else self.groups[rows],
            slices=None if self.slices is None else self.slices[rows],
            blocks=None if self.blocks is None else self.blocks[rows],
            origins=None if self.origins is None else self.origins[rows],
        )


def join_rows(parts: Iterable[Samples]) -> Samples:
    """Return just the features, targets and origins of several holders' rows, as one."""
    features, targets, origins = zip(*((p.features, p.targets, p.origins) for p in parts), strict=True)
    return Samples(np.concatenate(features), np.concatenate(targets), origins=joined_if_all(origins))


def joined_if_all(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def rows_over_folds(sizes: np.ndarray, untested: np.ndarray) -> list[int]:
    """Return each client's count of rows, from those (folds, clients) that it trains on in each fold.

    A row trains in all folds but the one that tests it, and an `untested` row in all of them.
    """
    if len(sizes) == 1:
        return [*map(int, sizes[0])]
    return [*map(round, (sizes.sum(axis=0) - np.minimum(untested, sizes.min(axis=0))) / (len(sizes) - 1))]


@dataclass(frozen=True, eq=False)
class Federation:
    """Clients' data by name, encoded alike, with the test set that scores their models."""

    clients: Mapping[str, Samples]
    test: Samples | None
    task: AnyTask
    classes: tuple[str, ...] = ()
    """The label of each class number. In a binary task the second is the positive one."""
    target_scale: float = 1.0
    """Regression targets were divided by this; errors are reported in the original unit."""
    name: str = UNNAMED
    columns: tuple[Column, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Training and game settings that suit this data, from its config. Users' settings win."""
    client_tests: Mapping[str, Samples] = field(default_factory=dict)
    """If set, the test rows by the client that holds them, and `test` is all of them together."""
    held_from: Mapping[str, Samples] = field(default_factory=dict)
    """The parts of `test` by the client whose rows they are, where that is known."""
    weighting: Weighting = "rows"
    """Whether every row of `client_tests` counts alike, or every site."""
    held_out: bool = False
    """Whether flce drew the test rows at random from the clients' rows, so that folds could rotate them."""
    other_folds: tuple["Federation", ...] = ()
    """The same clients in the other folds of a rotating hold-out. No two folds share a test row."""
    explain_by: str | None = None
    """The column that the test rows' `slices` come from."""
    form: RowForm = field(default_factory=RowForm)
    target_width: int = 0
    """If the target is an array: how many outputs it needs, for a row or for each of its positions."""
    encoding: "SavedEncoding | None" = None
    """How the columns of users' tables became features. The first fold holds that of all folds."""
    originals: "Originals | None" = None
    """Users' own data has them, and a built-in data set has none."""
    untested_rows: Mapping[str, int] = field(default_factory=dict)
    """By client, the rows that no fold tests, such as all of a newcomer's."""
    target_mean: float = 0.0
    intake: "Intake | None" = None
    """How new rows would become like these. Plain arrays need none."""
    dealer: Callable[[Deal], "Federation"] | None = field(default=None, init=False)
    """Deals all rows into other folds. `dataclasses.replace` drops it, since it would not know the change."""
    undivided: Callable[[], "Federation"] | None = field(default=None, init=False)
    """If flce held rows out, it gives them back to the clients to train on. It is dropped likewise."""

    def with_all_rows(
        self, undivided: Callable[[], "Federation"], dealer: Callable[[Deal], "Federation"] | None
    ) -> "Federation":
        federation = replace(self)
        object.__setattr__(federation, "undivided", undivided)
        object.__setattr__(federation, "dealer", dealer)
        return federation

    @cached_property
    def schema(self) -> Schema:
        first, everything = next(iter(self.clients.values())), [*self.clients.values(), self.test]
        return Schema(
            self.task,
            read_rows(first.features, np.arange(EXAMPLE_ROWS) % len(first)),
            self.classes,
            self.target_scale,
            self.defaults,
            self.form,
            first.targets.shape[1:],
            self.target_width,
            is_lazy=any(rows and isinstance(rows.features, LazyRows) for rows in everything),
            target_mean=self.target_mean,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.clients)

    @property
    def sizes(self) -> np.ndarray:
        """Rows per client."""
        return np.array([len(samples) for samples in self.clients.values()])

    @property
    def folds(self) -> tuple["Federation", ...]:
        """Each fold by itself. Without folds, there is one."""
        is_alone = not (self.other_folds or self.undivided)
        return (self if is_alone else replace(self, other_folds=()), *self.other_folds)

    def rotations(self) -> list["Federation"]:
        """Return this federation with each of its folds first in turn."""
        folds = self.folds
        others = (replace(folds[k], other_folds=folds[:k] + folds[k + 1 :]) for k in range(1, len(folds)))
        return [self, *others]

    @property
    def all_rows(self) -> dict[str, int]:
        """By client, how many rows are trained on in any fold."""
        untested = np.array([self.untested_rows.get(name, 0) for name in self.clients])
        sizes = np.array([fold.sizes for fold in (self, *self.other_folds)])
        return dict(zip(self.clients, rows_over_folds(sizes, untested), strict=True))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return next(iter(self.clients.values())).features.shape[1:]

    @property
    def n_outputs(self) -> int:
        return self.schema.n_outputs

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all the data, whatever the order of the clients."""
        clients = {name: samples.digest for name, samples in self.clients.items()}
        test = None if self.test is None else self.test.digest
        held = {name: samples.digest for name, samples in self.client_tests.items()}
        by_site = [held, self.weighting] if held else []
        folds = [fold.digest for fold in self.other_folds]
        return digest(clients, test, self.task, self.classes, self.target_scale, *by_site, *folds)

    def __repr__(self) -> str:
        size = f"{len(self.clients)} clients, {self.sizes.sum():,} rows"
        return f"<Federation {self.name}: {self.task}, {size}>"
