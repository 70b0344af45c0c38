import numpy as np
import pandas as pd
import pytest

from flce.core.errors import InputError
from flce.data.arrays.load import load_arrays

X = np.random.default_rng(0).normal(5, 2, size=(20, 1, 3, 3))
Y = np.arange(20) % 3


class Pairs:
    """The protocol of a torch Dataset."""

    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return X[i], int(Y[i])


def test_arrays_and_datasets_are_used_as_they_are():
    sources = {"pair": (X, Y), "column": [X, Y[:, None]], 7: Pairs(), "stream": zip(X, Y, strict=True)}
    federation = load_arrays(sources, test=(X[:4], Y[:4]))
    assert federation.names == ("pair", "column", "7", "stream")
    assert (federation.task, federation.classes, len(federation.test)) == ("multiclass", ("0", "1", "2"), 4)
    for samples in federation.clients.values():
        np.testing.assert_array_equal(samples.features, X.astype(np.float32))
        np.testing.assert_array_equal(samples.targets, Y)


def test_a_tenth_is_held_out_unless_declined():
    assert len(load_arrays({"a": (X, Y), "b": (X[:10], Y[:10])}).test) == 3
    assert load_arrays({"a": (X, Y)}, hold_out=False).test is None


@pytest.mark.parametrize(
    ("labels", "task", "targets"),
    [
        ([0, 1, 3], "multiclass", [0, 1, 3]),
        ([1, 2, 3], "multiclass", [0, 1, 2]),
        ([1, -1], "binary", [1, 0]),
        ([1.0, 0.0], "binary", [1, 0]),
        ([True, False], "binary", [1, 0]),
        (["dog", "cat"], "binary", [1, 0]),
        ([0.5, 1.5, 2.5], "regression", [-(1.5**0.5), 0, 1.5**0.5]),
    ],
)
def test_targets(labels, task, targets):
    federation = load_arrays({"a": (X[: len(labels)], labels)}, hold_out=False)
    assert federation.task == task
    assert federation.clients["a"].targets == pytest.approx(targets)


@pytest.mark.parametrize(
    ("clients", "message"),
    [
        ({}, "mapping"),
        ([(X, Y)], "mapping"),
        ({1: (X, Y), "1": (X, Y)}, "distinct names"),
        ({"a": (X, Y[:5])}, "one target for each"),
        ({"a": (X[:0], Y[:0])}, "at least one row"),
        ({"a": (X, Y), "b": (X[:, 0], Y)}, r"client 'b' have shape \(3, 3\)"),
        ({"a": (X * np.nan, Y)}, "NaN"),
        ({"a": (X, np.where(Y == 2, np.nan, Y))}, "Row 2 of client 'a' has no target"),
        ({"a": (X, Y * 0)}, "only one class"),
        ({"a": ([["red"], ["blue"]], [0, 1])}, "load_table encodes text"),
        ({"a": 3}, "Cannot read client 'a'"),
    ],
)
def test_bad_arrays_are_refused(clients, message):
    with pytest.raises(InputError, match=message):
        load_arrays(clients)


def test_data_frames_are_matched_by_column_name():
    frame = pd.DataFrame(X.reshape(20, 9)[:, :3], columns=["p", "q", "r"])
    clients = load_arrays({"a": (frame, Y), "b": (frame[["r", "p", "q"]], Y)}, hold_out=False).clients
    assert clients["a"].digest == clients["b"].digest
    with pytest.raises(InputError, match="a column 'r'"):
        load_arrays({"a": (frame, Y), "b": (frame.rename(columns={"r": "s"}), Y)})
