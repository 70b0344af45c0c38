"""Whole valuations on a GPU against the same on the CPU. Without a real GPU, a pretend one takes a sample."""

from itertools import cycle, product

import numpy as np
import pytest
import torch

import flce
from tests.engines import modules
from tests.engines.jobs import images
from tests.federations import make_federation

IS_REAL = torch.cuda.is_available()
real_only = pytest.mark.skipif(not IS_REAL, reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def gpu(request):
    if not IS_REAL:
        request.getfixturevalue("card")


def cases(first, *others):
    """Return every combination for a real GPU. Otherwise, the others' values take turns."""
    return list(product(first, *others) if IS_REAL else zip(first, *map(cycle, others), strict=False))


def described(value):
    values = value.values() if isinstance(value, dict) else [value]
    return "-".join(getattr(each, "__name__", str(each)) for each in values)


def arrays(task="binary", **options):
    clients = make_federation(task, sizes=(400, 250, 150) if IS_REAL else (60, 40, 30)).clients
    return flce.load_arrays(
        {name: (c.features, c.targets) for name, c in clients.items()}, task=task, **options
    )


def assert_same_on_both(federation, atol=1e-4, **settings):
    settings = {"rounds": 3 if IS_REAL else 2, "cache": False, "threads": 1, **settings}
    found = flce.estimate(federation, device="cuda", **settings)
    with torch._C.DisableTorchFunction():  # A pretend GPU would only slow it down.
        expected = flce.estimate(federation, device="cpu", **settings)
    assert max(map(abs, expected.contributions.values())) > 10 * atol
    assert found.contributions == pytest.approx(expected.contributions, abs=atol)
    assert (found.intervals or {}).keys() == (expected.intervals or {}).keys()
    for client, interval in (expected.intervals or {}).items():
        assert found.intervals[client] == pytest.approx(interval, abs=10 * atol)
    return found, expected


@pytest.mark.parametrize(
    ("task", "test_rows", "checkpoint"),
    cases(
        ["binary", "multiclass", "regression"], [{"folds": 2}, {"weighting": "site"}, {}], ["last", "best"]
    ),
    ids=described,
)
def test_every_task_and_kind_of_test_set(task, test_rows, checkpoint):
    assert_same_on_both(arrays(task, **test_rows), checkpoint=checkpoint)


def hit_rate(outputs, targets):
    return float(((outputs > 0) == targets).float().mean())


SETTINGS = [
    {"method": "multi-round", "strategy": "fedadam", "utility": "average-precision"},
    {"strategy": "krum", "clip_norm": 0.5, "noise_multiplier": 0.01, "utility": "auc"},
    {"strategy": "fedrandom", "model": modules.with_batch_norm, "utility": "log-loss"},
    {"client_fraction": 0.5, "selection": "cluster", "utility": "cosine-gradient"},
    {"client_fraction": 0.5, "selection": "contribution", "metric": hit_rate},
]
FURTHER = [
    {"repeats": 2},
    {"method": "shard-shapley"},
    {"method": "surrogate-shapley"},
    {"more_data": True},
    {"model": modules.plain},
]


@pytest.mark.parametrize(
    ("settings", "test_rows"), cases(SETTINGS + FURTHER * IS_REAL, [{}, {"weighting": "rows"}]), ids=described
)
def test_methods_utilities_strategies_and_own_models(settings, test_rows):
    assert_same_on_both(arrays(**test_rows), **settings)


@real_only
def test_the_cnn():
    clients = images(sizes=(60, 40, 30)).clients
    federation = flce.load_arrays({name: (c.features, c.targets) for name, c in clients.items()})
    assert_same_on_both(federation, atol=2e-3, model="cnn", lr=0.002, utility="log-loss")


@real_only
def test_a_vertical_federation():
    import pandas as pd

    rows = make_federation(sizes=(500,)).clients["c0"]
    table = pd.DataFrame(rows.features, columns=list("abcd")).assign(y=rows.targets, key=np.arange(500))
    holdings = {
        "one": table[["key", "y", "a"]],
        "two": table[["key", "b"]],
        "three": table[["key", "c", "d"]],
    }
    assert_same_on_both(flce.load_vertical(holdings, key="key", target="y"))


@pytest.mark.parametrize("test_rows", [{}, pytest.param({"weighting": "rows"}, marks=real_only)], ids=str)
def test_the_report_flags_the_client_with_wrong_labels(test_rows):
    clients = make_federation(sizes=(400, 400, 400, 300)).clients
    rows = {name: (c.features, 1 - c.targets if name == "c3" else c.targets) for name, c in clients.items()}
    federation = flce.load_arrays(rows, **test_rows)
    found, expected = (flce.report(each, federation, pot=100) for each in assert_same_on_both(federation))
    kinds = [(flag["client"], flag["kind"]) for flag in found.flags]
    assert kinds == [(flag["client"], flag["kind"]) for flag in expected.flags]
    assert {client for client, _ in kinds} == {"c3"}


@pytest.mark.parametrize("task", ["multilabel", "multioutput", "survival"])
def test_targets_that_are_arrays(task):
    def targets(x):
        return {
            "multilabel": (x[:, :3] > 0).astype(int),
            "multioutput": x[:, :2] + x[:, 2:],
            "survival": np.column_stack([np.exp(x[:, 0]), x[:, 1] > -1]),
        }[task]

    clients = make_federation(sizes=(400, 250, 150) if IS_REAL else (60, 40, 30)).clients
    rows = {name: (c.features, targets(c.features)) for name, c in clients.items()}
    assert_same_on_both(flce.load_arrays(rows, task=task), atol=5e-4)
