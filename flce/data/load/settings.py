"""All of the data's options: where the data come from, and the parts that say what to do with them."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.data.attacks.settings import AttackSettings
from flce.data.builtin.catalogue import IMAGE_DATASETS, dataset_config
from flce.data.settings import SPLITTING, FederationSettings, Paths, TableSettings, refuse_given

_NEEDS_OWN_DATA = (
    *(name for name in TableSettings.model_fields if name not in ("explain_by", "encoding", "decimal")),
    "test",
    "client_test",
    "encoding_from",
)


class DataOrigin(Validated):
    """A built-in data set, or users' files."""

    dataset: str | None = Field(
        None, description="A built-in data set to try flce on, such as tictactoe or heart."
    )
    data: Paths = Field(
        (),
        description="A CSV, Parquet, Excel, Stata, SPSS or SAS file, or folder of images, for each client.",
    )
    test: Path | None = Field(
        None, description="The test set. Default: the clients' own rows, held out in turn."
    )
    client_test: Paths = Field(
        (), description="A client's own test set; give one for each --data, in the same order."
    )


class DataSettings(AttackSettings, FederationSettings, DataOrigin, TableSettings):
    """A field left at None takes the data set's default. The help lists the last base's options first."""

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.dataset is not None:
            refuse_given(self, ["data"], "names your own data and --dataset a built-in set. Give one of them")
            reading = (*_NEEDS_OWN_DATA, "encoding", "decimal")
            refuse_given(self, reading, "applies to your own --data, not to --dataset")
            why_not = None if self._needs_partition else f"{self.dataset} comes with its own clients"
            self.check_partition(why_not)
        elif self.data:
            self.check_own_tables(names_clients=not self._needs_partition)
        else:
            others = (*SPLITTING, *_NEEDS_OWN_DATA, "weighting", "folds", "explain_by", "max_rows", "attack")
            refuse_given(self, others, "applies to a data set. Add --dataset or --data")
        return self

    @model_validator(mode="after")
    def _check_test_sets(self) -> Self:
        if self.client_test:
            reason = "names one test set and --client-test one for each client. Give one of them"
            refuse_given(self, ["test"], reason)
            if len(self.client_test) != len(self.data):
                raise InputError(
                    f"There are {len(self.data)} --data and {len(self.client_test)} --client-test files. "
                    "Give one for each, in the same order; one that holds only the header means no test rows."
                )
            if self._needs_partition:
                reason = "needs named clients. Give a --data for each, or use --test"
                refuse_given(self, ["client_test"], reason)
        self.check_hold_out(shared_test=self.test is not None, client_tests=bool(self.client_test))
        return self

    @model_validator(mode="after")
    def _check_images(self) -> Self:
        if self.dataset in IMAGE_DATASETS:
            refuse_given(self, ["explain_by"], "needs a table. Images are broken down by class without it")
            if self.weighting is None:
                reason = "cannot rotate the official test images. Add --weighting rows to hold others out"
                refuse_given(self, ["folds"], reason)
        return self

    @property
    def _needs_partition(self) -> bool:
        if self.dataset is not None:
            return dataset_config(self.dataset).clients is not None
        return len(self.data) == 1 and self.client_column is None

    def resolved(self) -> Self:
        """Return these settings with every default that applies filled in."""
        settings = self.with_attack_defaults()
        if self.client_test:
            return settings.model_copy(update={"weighting": self.weighting or "rows"})
        if not self._needs_partition:
            return settings
        if self.dataset is None:
            return settings.with_partition()
        config = dataset_config(self.dataset)
        return settings.with_partition(config.clients, config.alpha)
