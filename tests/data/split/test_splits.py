import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.data.federation import Federation, Samples
from flce.data.profiles import profiles
from flce.data.split.hold_out import validation_split
from flce.data.split.partition import partition
from tests.federations import make_federation


@given(
    rows=st.integers(1, 300),
    share=st.floats(0, 1),
    kind=st.sampled_from(["iid", "quantity", "label"]),
    alpha=st.sampled_from([0.001, 0.3, 100]),
    dtype=st.sampled_from([int, float]),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_partition_deals_every_row_once_and_leaves_no_client_empty(rows, share, kind, alpha, dtype, seed):
    clients, targets = max(1, int(share * rows)), (np.arange(rows) % 3 * 2).astype(dtype)
    parts = partition(targets, clients, kind, None if kind == "iid" else alpha, seed)
    assert len(parts) == clients
    assert min(map(len, parts.values())) >= 1
    assert sorted(np.concatenate(list(parts.values()))) == list(range(rows))


@pytest.mark.parametrize(("kind", "alpha"), [("quantity", 0.3), ("label", 0.6)])
def test_a_hundred_clients_stay_skewed(kind, alpha):
    sizes = [len(part) for part in partition(np.arange(862) % 2, 100, kind, alpha, 0).values()]
    assert min(sizes) >= 1
    assert max(sizes) > 3 * np.mean(sizes)


@pytest.mark.parametrize("kind", ["quantity", "label"])
def test_shares_have_the_variance_of_the_dirichlet(kind):
    targets, n, alpha = np.arange(2000) % 2, 4, 0.8
    draws = [partition(targets, n, kind, alpha, seed).values() for seed in range(200)]
    shares = np.array([[np.bincount(targets[part], minlength=2) / 1000 for part in draw] for draw in draws])
    assert shares.var() == pytest.approx((n - 1) / (n**2 * (n * alpha + 1)), rel=0.15)
    # A client has the same share of both classes under quantity skew, and unrelated shares under label skew.
    correlation = np.corrcoef(shares.reshape(-1, 2).T)[0, 1]
    assert correlation == pytest.approx(float(kind == "quantity"), abs=0.1)


def test_more_clients_than_rows_are_refused():
    with pytest.raises(InputError, match="too few for 5 clients"):
        partition(np.arange(4), 5, "iid", None, 0)


def test_validation_rows_come_from_the_clients_alone():
    federation = make_federation()
    tuning = validation_split(federation, seed=0)
    assert (tuning.sizes.tolist(), len(tuning.test)) == ([36, 22, 9], 8)
    before = np.concatenate([s.features[:, 0] for s in federation.clients.values()])
    after = np.concatenate([s.features[:, 0] for s in (*tuning.clients.values(), tuning.test)])
    assert sorted(before) == sorted(after)


def test_profiles_of_a_table():
    a = Samples(np.array([[1, 0], [3, 0]], np.float32), np.array([0, 1]))
    found = profiles(Federation({"a": a, "b": a.take([0])}, None, "multiclass", ("x", "y", "z")))
    assert found.sizes.tolist() == [2, 1]
    assert found.labels.tolist() == [[0.5, 0.5, 0], [1, 0, 0]]
    assert found.means.tolist() == [[2, 0], [1, 0]]


def test_profiles_pool_images_and_bin_regression_targets():
    images = np.broadcast_to(np.arange(8, dtype=np.float32), (8, 3, 8, 8))
    rows = Samples(images, np.arange(8, dtype=np.float32))
    clients = {"low": rows.take(np.arange(4)), "high": rows.take(np.arange(4, 8))}
    found = profiles(Federation(clients, None, "regression"))
    assert found.labels.tolist() == [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]
    assert found.means[0].tolist() == [0.5, 2.5, 4.5, 6.5] * 12
