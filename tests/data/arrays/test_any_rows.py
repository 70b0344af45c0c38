"""Whatever holds a client's rows, they are the same rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

from flce.core.errors import InputError
from flce.data import lazy, limits
from flce.data.arrays.load import load_arrays
from flce.data.lazy import LazyRows, RowsInMemory
from flce.data.profiles import profiles

RNG = np.random.default_rng(0)
X = (RNG.integers(-8, 8, size=(30, 4)) / 4).astype(np.float32)  # Exact in bfloat16.
Y = np.arange(30) % 3
IDS = RNG.integers(2, 9, size=(30, 5))
PAIRS = data.TensorDataset(torch.tensor(X), torch.tensor(Y))


def on_disk(array):
    np.save("rows.npy", array)
    return np.load("rows.npy", mmap_mode="r")


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)

    def __len__(self):
        return len(PAIRS)


class AscendingOnly:
    """An array on disk that is read as HDF5's are."""

    chunks, shape, dtype = None, X.shape, X.dtype

    def __getitem__(self, rows):
        assert (np.diff(rows) > 0).all()
        return X[rows]


HOLDERS = {
    "bfloat16": lambda: (torch.tensor(X).bfloat16(), torch.tensor(Y)),
    "sparse": lambda: (sparse.coo_matrix(X), Y),
    "sparse tensor": lambda: (torch.tensor(X).to_sparse(), Y),
    "sparse rows": lambda: list(zip(sparse.csr_matrix(X), Y, strict=True)),
    "memory map": lambda: (on_disk(X), Y),
    "hdf5": lambda: (AscendingOnly(), Y),
    "one-hot": lambda: (X, np.eye(3)[Y]),
    "dict": lambda: {"x": X, "label": Y},
    "dict rows with text": lambda: [
        {"x": x.tolist(), "text": "a", "label": y} for x, y in zip(X, Y, strict=True)
    ],
    "dataset": lambda: PAIRS,
    "loader": lambda: data.DataLoader(PAIRS, batch_size=7, shuffle=True, drop_last=True),
    "stream": lambda: data.DataLoader(Stream(), batch_size=7),
}


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_federation(holder, in_memory, monkeypatch):
    expected = load_arrays({"a": (X, Y), "b": (X[:10], Y[:10])}).digest
    monkeypatch.setattr(lazy, "VALUES_AT_ONCE", 28)
    few = (X[:10], np.eye(3)[Y[:10]] if holder == "one-hot" else Y[:10])
    federation = load_arrays({"a": HOLDERS[holder](), "b": few}, in_memory=in_memory)
    assert federation.digest == expected
    assert federation.schema.is_plain == in_memory


def test_token_ids_stay_integers_and_keep_the_digest_that_they_had_as_floats():
    ids, labels = np.arange(120, dtype=np.int32).reshape(40, 3) % 11, np.arange(40) % 2
    federation = load_arrays({"a": (ids, labels)})
    assert federation.test.features.dtype == np.int64
    assert federation.digest == "c9b7e516083f208a67a2c7af0a2933828bf11ac5a40d673fea802e1a84a3e8fe"
    assert len({load_arrays({"a": (0 * ids + 2**24 + i, labels)}).digest for i in (0, 1)}) == 2
    assert load_arrays({"a": (ids.astype(np.uint8), labels)}).test.features.dtype == np.float32
    assert load_arrays({"a": (ids, labels), "b": (ids / 2, labels)}).test.features.dtype == np.float32


def test_a_sampler_says_which_rows_a_client_holds():
    loader = data.DataLoader(PAIRS, sampler=data.SubsetRandomSampler([9, 1, 5, 20]))
    rows = load_arrays({"a": loader}, hold_out=False).clients["a"]
    np.testing.assert_array_equal(rows.features, X[[1, 5, 9, 20]])


def test_rows_beyond_the_limit_are_never_read_all_at_once(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENCODED", 100)
    monkeypatch.setattr(lazy, "VALUES_AT_ONCE", 24)
    asked = []

    class Counted(AscendingOnly):
        def __getitem__(self, rows):
            asked.append(len(rows))
            return X[rows]

    federation = load_arrays({"a": (Counted(), Y)}, folds=2)
    assert federation.digest and profiles(federation).means.shape == (1, 4)
    assert max(asked) == 6
    with pytest.raises(InputError, match=r"more than 100 values.*embeddings"):
        np.asarray(np.concatenate([federation.clients["a"].features, federation.test.features]))
    with pytest.raises(InputError, match="Give a Dataset with __len__"):
        load_arrays({"a": Stream()})


def pad(rows):
    ids, labels = zip(*rows, strict=True)
    return {"ids": pad_sequence(ids, batch_first=True), "labels": torch.tensor(labels)}


def test_a_collate_fn_pads_each_batch_even_across_clients():
    def loader(length):
        return data.DataLoader([(torch.full((length,), length), i % 2) for i in range(10)], collate_fn=pad)

    federation = load_arrays({"short": loader(2), "long": loader(3)})
    assert sorted(federation.test.features.read().tolist()) == [[2, 2, 0], [3, 3, 3]]
    assert profiles(federation).means.tolist() == [[2], [3]]


def test_a_dict_of_arrays_is_a_test_set_and_other_fields_reach_the_digest():
    def federation(mask):
        rows = {"ids": IDS, "seen": mask, "answer": Y}
        return load_arrays({"a": rows}, test=rows, target="answer")

    first, second = federation(IDS > 3), federation(IDS > 4)
    assert len(first.test) == 30 and first.schema.example["seen"].dtype == bool
    assert first.clients["a"].digest != second.clients["a"].digest


@given(st.lists(st.integers(0, 39), min_size=1, max_size=12))
def test_choosing_and_joining_lazy_rows_is_as_for_arrays(positions):
    parts = [
        LazyRows.of(RowsInMemory(X), np.arange(30))[::-1],
        X[:4],
        LazyRows.of(RowsInMemory(-X), np.arange(6)),
    ]
    found = np.concatenate(parts)[np.array(positions)]
    np.testing.assert_array_equal(found.read(), np.concatenate([X[::-1], X[:4], -X[:6]])[positions])


def test_groups_stay_whole_in_every_fold():
    federation = load_arrays({"a": (X, Y)}, groups={"a": [f"p{i // 3}" for i in range(30)]}, folds=5)
    folds = [federation, *federation.other_folds]
    assert sum(len(fold.test) for fold in folds) == 30
    assert not any(np.isin(fold.test.groups, fold.clients["a"].groups).any() for fold in folds)


TIMES, EVENTS = np.arange(30) + 0.5, np.arange(30) % 2
MASKS = RNG.integers(2, size=(30, 3, 3))
AS_RECORDS = np.rec.fromarrays([EVENTS > 0, TIMES], names="dead,days")


@pytest.mark.parametrize(
    ("rows", "given", "task", "n_outputs"),
    [
        ((X, np.eye(2)[EVENTS]), None, "binary", 1),
        ((X, X > 0), None, "multilabel", 4),
        ((X, pd.DataFrame(X[:, :2] * 9)), None, "multioutput", 2),
        ((X, (TIMES, EVENTS)), "survival", "survival", 1),
        ((X, AS_RECORDS), None, "survival", 1),
        ({"x": X, "event": EVENTS, "time": TIMES}, None, "survival", 1),
        ({"scan": X, "mask": MASKS, "file": ["a.png"] * 30}, None, "segmentation", 1),
        ((X, MASKS * 255), None, "segmentation", 1),
        ((X, np.where(MASKS, 3.0, 255)), None, "segmentation", 4),
        ((IDS, np.where(IDS > 3, IDS, -100)), None, "next-token", 9),
        ((IDS, IDS % 3), "tokens", "tokens", 3),
    ],
)
def test_array_targets(rows, given, task, n_outputs):
    federation = load_arrays({"a": rows}, task=given, hold_out=False)
    targets = federation.clients["a"].targets
    assert (federation.task, federation.n_outputs) == (task, n_outputs)
    assert profiles(federation).labels.sum() == pytest.approx(1)
    if task == "survival":
        np.testing.assert_array_equal(targets, np.column_stack([TIMES, EVENTS]))
    if task == "multioutput":
        np.testing.assert_allclose([targets.mean(axis=0), targets.std(axis=0)], [[0, 0], [1, 1]], atol=1e-6)
    if task == "segmentation":
        assert targets.dtype == np.uint8
        np.testing.assert_array_equal(targets == targets[MASKS > 0][0], MASKS)


class Augmented(data.TensorDataset):
    def __getitem__(self, i):
        return torch.rand(2), i % 2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (pd.DataFrame(X), {}, "a DataFrame. Use load_table"),
        (list(X), {}, "of type ndarray. Let each row be a pair"),
        ({"x": X, "answer": Y}, {}, "target= which field.*x, answer"),
        ({"x": X, "mask": X > 0, "answer": Y}, {}, "target= which field"),
        ({"x": X, "label": Y, "labels": Y}, {}, "target= which field"),
        ({"input_ids": IDS}, {"test": {"input_ids": IDS}}, "add labels: a copy of input_ids"),
        ({"x": {"u": X}, "z": X, "y": Y}, {}, "field 'x' of client 'a' is a dict"),
        (((X, X[:, :2]), Y), {}, "Several inputs go side by side"),
        ({"x": X, "answer": Y}, {"target": "answers"}, "Did you mean 'answer'"),
        ({"text": ["a"] * 30, "label": Y}, {}, "load_table encodes text"),
        ((X * 1j, Y), {}, "complex"),
        ([(np.ones(i + 1), i % 2) for i in range(5)], {}, r"\(1,\) and \(2,\).*collate_fn"),
        (data.DataLoader(PAIRS, batch_size=None), {}, "batch_size=None"),
        (
            data.DataLoader(PAIRS, sampler=data.WeightedRandomSampler([1] * 30, 9)),
            {},
            "WeightedRandomSampler",
        ),
        (Augmented(torch.tensor(Y)), {"in_memory": False}, "Move random augmentation into the model"),
        ((X, (TIMES, EVENTS)), {}, "Say so with task="),
        ((X, (EVENTS, TIMES)), {"task": "survival"}, r"Row 0 .* \(time, event\) in that order"),
        ((X, (TIMES, 0 * EVENTS)), {"task": "survival"}, "None of the 3 test rows has an event"),
        ((X, Y), {"task": "survival"}, "needs an array as each row's target"),
        ((X, X > 0), {"task": "multiclass"}, "is not one-hot"),
        ((X, X > 0), {"task": "regression"}, "Choose from: multioutput"),
        ((X, X > 0), {"weighting": "site"}, "cannot keep their own test rows"),
        ((X, np.where(X > 1, np.nan, X)), {}, "missing or infinite target"),
        ((X, MASKS / 2), {"task": "segmentation"}, "not class numbers"),
        ((np.ones((30, 1, 2, 2)), np.ones((30, 3, 2, 2))), {}, "argmax over the channels"),
        ((X, Y), {"groups": {"a": [1, 2]}}, "30 IDs"),
        ((X, Y), {"folds": 3, "hold_out": False}, "Folds rotate"),
        ((X, Y), {"task": "survivl"}, "Did you mean 'survival'"),
    ],
)
def test_what_is_unsupported_is_named_with_a_way_out(rows, options, message):
    with pytest.raises(InputError, match=message):
        load_arrays({"a": rows}, **options)
