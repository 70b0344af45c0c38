"""Loading the federation that settings describe."""

from dataclasses import replace
from functools import partial

import numpy as np

from flce.core.errors import InputError
from flce.data.attacks.settings import attack_as_set
from flce.data.builtin.catalogue import IMAGE_DATASETS, dataset_config
from flce.data.builtin.tables import ZERO_IS_MISSING, builtin_table
from flce.data.federation import UNNAMED, Federation, Weighting
from flce.data.intake import Intake
from flce.data.load.settings import DataSettings
from flce.data.read.files import check_test_order, file_stem
from flce.data.settings import Partition
from flce.data.split.folds import in_every_fold
from flce.data.split.hold_out import with_hold_out
from flce.data.split.partition import partition_as_set
from flce.data.split.sampling import sample
from flce.data.tables.federate import federate
from flce.data.tables.load import parse_files

MIN_TEST_IMAGES = 1_000


def load_federation(settings: DataSettings, seed: int, *, needs_test: bool = True) -> Federation:
    """Return the federation that the settings describe.

    Without `needs_test`, users' own clients keep all their rows. Built-in data keep their hold-out, so
    that their clients are the same under every utility.
    """
    settings = settings.resolved()
    settings.check_test_is_used(has_test=needs_test)
    if settings.dataset is not None:
        if settings.dataset in IMAGE_DATASETS:
            federation = _image_federation(settings.dataset, settings, seed)
        else:
            table = builtin_table(settings.dataset, explain_by=settings.explain_by)
            codes = tuple(f"{column}=0" for column in ZERO_IS_MISSING.get(settings.dataset, ()))
            federation = in_every_fold(
                federate(table, settings.model_copy(update={"missing": codes}), seed, hold_out=True),
                partial(replace, encoding=None, originals=None),
            )
        name, defaults = settings.dataset, dataset_config(settings.dataset).defaults
    elif settings.data:
        check_test_order(settings.data, settings.client_test if settings.client_column is None else ())
        tests = settings.client_test or ((settings.test,) if settings.test else ())
        table = parse_files(settings.data, tests, settings)
        federation = federate(table, settings, seed, hold_out=needs_test)
        name, defaults = file_stem(settings.data[0]) if len(settings.data) == 1 else UNNAMED, {}
    else:
        raise InputError("Name the data: --dataset NAME, or --data FILE --target COLUMN.")
    federation = in_every_fold(federation, partial(replace, name=name, defaults=defaults))
    return attack_as_set(federation, settings, seed)


def load_dataset(
    name: str,
    *,
    clients: int | None = None,
    partition: Partition | None = None,
    alpha: float | None = None,
    max_rows: int | None = None,
    weighting: Weighting | None = None,
    folds: int | None = None,
    explain_by: str | None = None,
    seed: int = 0,
) -> Federation:
    """Split a built-in data set among clients: 8 equal ones, unless told otherwise or it has its own.

    With a `weighting`, "rows" or "site", each client keeps a tenth of its rows as its own test set. `folds`
    rotates the hold-out, and `explain_by` names a column to break contributions down by.
    """
    splitting = {"clients": clients, "partition": partition, "alpha": alpha, "max_rows": max_rows}
    testing = {"weighting": weighting, "folds": folds, "explain_by": explain_by}
    return load_federation(DataSettings.parse({"dataset": name, **splitting, **testing}), seed)


def _image_federation(name: str, settings: DataSettings, seed: int) -> Federation:
    """Split the official training images, and test on the official test images or the clients' own."""
    from flce.data.builtin.images import load_images, pixel_moments, standardise

    train, test, classes = load_images(name)
    rows = sample(np.arange(len(train)), settings.max_rows, seed)
    if len(rows) < len(train):
        test = test.take(sample(np.arange(len(test)), max(MIN_TEST_IMAGES, len(rows) // 5), seed))
    dealt = partition_as_set(rows, train.targets, settings, seed)
    clients = {client: standardise(train.take(own), name) for client, own in dealt.items()}
    federation = Federation(clients, None, "multiclass", classes, intake=Intake(channels=pixel_moments(name)))
    if settings.weighting is not None:
        return with_hold_out(federation, seed, weighting=settings.weighting, folds=settings.folds)
    return replace(federation, test=standardise(test, name))
