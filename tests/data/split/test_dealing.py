import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flce
from flce.data.federation import Deal, Samples
from flce.data.split.dealing import deal_at_site


def numbered(sizes, **options):
    """Each row's only feature is its own number."""
    ends = np.cumsum(sizes)
    rows = {
        f"c{i}": np.arange(end - size, end) for i, (size, end) in enumerate(zip(sizes, ends, strict=True))
    }
    groups = options.pop("groups", None)
    options |= {"groups": {name: own % groups for name, own in rows.items()}} if groups else {}
    return flce.load_arrays(
        {name: (own[:, None] * 1.0, own % 2) for name, own in rows.items()}, as_is=True, **options
    )


def numbers(rows):
    return rows.features[:, 0].astype(int).tolist()


@given(
    sizes=st.lists(st.integers(2, 120), min_size=1, max_size=3),
    folds=st.integers(2, 7),
    seed=st.integers(0, 99),
    groups=st.sampled_from([None, 31]),
)
def test_every_row_is_tested_once_and_trained_on_in_the_other_folds(sizes, folds, seed, groups):
    dealt = numbered([70, *sizes], groups=groups).dealer(Deal(folds, seed))
    everything = list(range(70 + sum(sizes)))
    assert sorted(row for fold in dealt.folds for row in numbers(fold.test)) == everything
    for fold in dealt.folds:
        trained = [row for rows in fold.clients.values() for row in numbers(rows)]
        assert sorted(trained + numbers(fold.test)) == everything and fold.sizes.min() > 0
        assert not groups or not {row % groups for row in trained} & {
            row % groups for row in numbers(fold.test)
        }
    assert list(dealt.all_rows.values()) == [70, *sizes]


@pytest.mark.parametrize("options", [{}, {"weighting": "rows"}, {"groups": 200}], ids=str)
def test_a_seed_moves_rows_to_other_folds_and_leaves_them_in_their_blocks(options):
    federation, folds, blocks = numbered([300, 140], **options), [], []
    for seed in range(2):
        tests = [fold.test for fold in federation.dealer(Deal(5, seed)).folds]
        folds.append({row: fold for fold, test in enumerate(tests) for row in numbers(test)})
        blocks.append(
            {row: block for test in tests for row, block in zip(numbers(test), test.blocks, strict=True)}
        )
    assert blocks[0] == blocks[1] and len(set(blocks[0].values())) >= 12
    assert 0.6 < np.mean([folds[0][row] != folds[1][row] for row in range(440)]) < 0.95


@pytest.mark.parametrize(("n_rows", "fewest"), [(25, 5), (123, 5), (304, 12), (2_000, 5)])
def test_no_number_of_deals_parts_the_rows_of_a_packet(n_rows, fewest):
    """Rows that stay together in every set cannot be told apart by any sums over those sets."""
    rows = Samples(np.arange(n_rows, dtype=np.float32)[:, None], np.zeros(n_rows, int))
    places = [[] for _ in range(n_rows)]
    for seed in range(40):
        for fold, (_, test) in enumerate(deal_at_site(rows, Deal(5, seed), fewest)):
            for row, block in zip(numbers(test), test.blocks, strict=True):
                places[row].append((fold, block))
    assert pd.Series(map(tuple, places)).value_counts().min() >= fewest


@pytest.mark.parametrize("column", ["groups", "slices"])
def test_a_site_whose_packets_would_be_cut_has_the_same_folds_for_every_seed(column):
    rows = Samples(np.arange(200.0)[:, None], np.zeros(200, int), **{column: np.arange(200) // 4})
    first, second = ([numbers(test) for _, test in deal_at_site(rows, Deal(4, seed))] for seed in (0, 1))
    assert first == second and sorted(row for fold in first for row in fold) == list(range(200))


def test_neither_the_hold_out_nor_the_order_of_clients_changes_a_deal():
    one, other = numbered([90, 60], seed=1), numbered([90, 60], seed=2)
    rows = other.dealer.read_rows()
    swapped = flce.load_arrays(
        {name: (rows[name].features, rows[name].targets) for name in ("c1", "c0")}, as_is=True
    )
    assert one.test.digest != other.test.digest
    assert len({each.dealer(Deal(3, 7)).digest for each in (one, other, swapped)}) == 1


def test_an_attack_is_made_on_each_fold_s_training_rows_and_never_on_its_test_rows():
    attacked = flce.attack(numbered([90, 60]), "flip-labels", ratio=1)
    for fold in pickle.loads(pickle.dumps(attacked)).dealer(Deal(3, 0)).folds:
        parts = fold.clients["c0"], fold.clients["c1"], fold.test
        assert [np.mean(rows.targets == np.array(numbers(rows)) % 2) for rows in parts] == [0, 1, 1]


def test_a_federation_that_was_changed_by_hand_or_has_a_given_test_set_is_not_dealt():
    federation = numbered([90, 60])
    assert replace(federation, clients={"c0": federation.clients["c0"]}).dealer is None
    assert numbered([90, 60], test=(np.zeros((4, 1)), np.arange(4) % 2)).dealer is None


def test_rows_held_out_before_a_partition_are_tested_and_go_to_no_client():
    federation = flce.load_dataset("tictactoe", clients=3, partition="label")
    dealt = federation.dealer(Deal(5, 0))
    assert sum(len(fold.test) for fold in dealt.folds) == 958
    assert list(dealt.all_rows.values()) == federation.sizes.tolist()
