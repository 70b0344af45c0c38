"""`shard-shapley`: the cutting, the counting of repeated rows, and the way from shards back to clients."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.audit.verify.contributions import check_contributions
from flce.audit.verify.retraining import check_source
from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.data.federation import Samples
from flce.data.split.folds import pool
from flce.data.split.hold_out import with_hold_out
from flce.data.split.repeated_rows import row_keys, without_repeats
from flce.settings import Settings
from flce.sources.open import open_source
from flce.sources.shards import cut_into_shards, default_shard_rows
from flce.testing.games import additive_game
from flce.valuing.runner import MethodRunner
from tests.federations import make_federation

QUICK = {"rounds": 3, "lr": 0.05, "threads": 1}
EQUAL = make_federation(sizes=(200,) * 5, test_rows=500)


def value(federation, **settings):
    return flce.estimate(federation, **{"method": "shard-shapley", **QUICK, **settings})


def cut(federation, shard_rows=None, **options):
    source = open_source(federation, Settings(utility="data-quantity"))
    shards, ownership = cut_into_shards(source, shard_rows, **{"keep_repeats": False, **options})
    return shards.data, ownership


def under_names(federation, parts):
    """Enter the rows of c0 at each of some positions under a name of their own."""
    rows = federation.clients["c0"]
    names = {f"c0-{number}": rows.take(np.asarray(part)) for number, part in enumerate(parts)}
    return replace(federation, clients=names | {n: s for n, s in federation.clients.items() if n != "c0"})


def share_of_c0(valuation):
    paid = {client: max(contribution, 0) for client, contribution in valuation.contributions.items()}
    return sum(amount for client, amount in paid.items() if client.startswith("c0")) / sum(paid.values())


def keys(*parts):
    return sorted(key for rows in parts for key in row_keys(rows))


WAYS_TO_SPLIT = {
    "thirds": np.array_split(range(200), 3),
    "under half a shard each": np.array_split(range(200), 50),
    "crumbs": [range(194), *np.arange(194, 200)[:, None]],
    "copies": [range(200)] * 3,
}


@pytest.fixture(scope="module")
def honest():
    return share_of_c0(value(EQUAL, budget=300, cache=False))


@pytest.mark.parametrize("way", WAYS_TO_SPLIT)
def test_an_owner_gets_the_same_share_under_any_names(way, honest):
    valuation = value(under_names(EQUAL, WAYS_TO_SPLIT[way]), budget=300)
    assert share_of_c0(valuation) == pytest.approx(honest, abs=0.03)
    gain = valuation.grand_utility - valuation.empty_utility
    assert sum(valuation.contributions.values()) == pytest.approx(gain)


def test_shapley_does_pay_for_names():
    assert share_of_c0(value(under_names(EQUAL, WAYS_TO_SPLIT["thirds"]), method="shapley")) > 0.35


def test_repeating_rows_changes_nothing(honest):
    assert share_of_c0(value(under_names(EQUAL, [[*range(200)] * 3]), budget=300)) == pytest.approx(honest)


def test_sorting_rows_or_making_names_of_half_a_shard_gains_nothing(honest):
    for parts in (np.array_split(EQUAL.clients["c0"].targets.argsort(), 3), np.array_split(range(200), 8)):
        assert share_of_c0(value(under_names(EQUAL, parts), budget=300)) < honest


def test_shards_learn_about_as_much_as_the_clients_do():
    """A shard has a quarter of a client's rows, so it makes four passes for each of the client's."""
    slow = {"lr": 0.003, "batch_size": 10, "utility": "log-loss"}
    by_shard, whole = value(EQUAL, budget=80, **slow), value(EQUAL, method="individual", **slow)
    assert (by_shard.diagnostics["shard_epochs"], by_shard.settings["local_epochs"]) == (4, 1)
    assert by_shard.grand_utility == pytest.approx(whole.grand_utility, rel=0.03)


def test_it_is_not_pay_by_rows():
    assert share_of_c0(value(flce.attack(EQUAL, "flip-labels", ratio=1), budget=300)) == 0


@pytest.mark.parametrize("seed", range(8))
def test_shards_are_equal_and_every_row_has_one_stake(seed):
    rng = np.random.default_rng(seed)
    federation = make_federation(sizes=rng.integers(1, 80, rng.integers(2, 9)), seed=seed)
    shards, ownership = cut(federation, size := int(rng.integers(3, 20)))
    assert set(shards.sizes) == {size}
    np.testing.assert_allclose(ownership.held(federation.names).sum(axis=1), federation.sizes)
    np.testing.assert_allclose(ownership.matrix(federation.names).sum(axis=0), 1)
    for name, rows in shards.clients.items():
        assert set(keys(rows)) <= set(keys(*(federation.clients[client] for client in ownership.rows[name])))


def test_a_remainder_is_paid_at_its_owners_rate():
    """Shards of 10 rows are worth 3 and 1. The rates give 3.6 and 0.8, and the 0.4 too many go by rows."""
    ownership = ShardOwnership(10, {"first": {"a": 12}, "second": {"b": 8}})
    assert ownership.matrix(["a", "b", "none"]) @ [3, 1] == pytest.approx([3.6 - 0.24, 0.8 - 0.16, 0])


def test_shards_shrink_for_many_small_clients_but_not_for_a_few_small_names():
    assert default_shard_rows([200] * 5) == default_shard_rows([200] * 4 + [1] * 200) == 50
    assert default_shard_rows([20] * 50) == 20
    assert default_shard_rows([1] * 1000) == 10


def test_two_holders_of_the_same_rows_get_half_each_however_often_one_repeats_them():
    federation = under_names(make_federation(), [range(40), [*range(40)] * 5])
    counted = without_repeats(federation).clients
    assert len(counted["c0-0"]) == len(counted["c0-1"]) == 20
    assert keys(counted["c0-0"], counted["c0-1"]) == keys(federation.clients["c0-0"])
    assert cut(federation, keep_repeats=True)[1].held(["c0-1"]).sum() == pytest.approx(200)


def test_rows_of_a_given_test_set_count_for_nobody():
    honest = make_federation()
    counted = without_repeats(flce.attack(honest, "add-test-rows"))
    assert keys(counted.clients["c0"]) == keys(honest.clients["c0"])
    assert counted.test is honest.test
    with pytest.raises(flce.InputError, match="keep_repeats"):
        cut(replace(honest, test=pool(honest.clients.values())))


@pytest.mark.parametrize("weighting", [None, "site"])
def test_copies_do_not_save_rows_from_the_hold_out(weighting):
    """With a tenth held out from each of three copies, nearly every row is still trained on somewhere."""
    rows = make_federation(sizes=(1000,)).clients["c0"]
    copies = {name: rows.take(np.random.default_rng(i).permutation(1000)) for i, name in enumerate("abc")}
    federation = with_hold_out(replace(EQUAL, clients=copies, test=None), 0, weighting=weighting)
    counted = without_repeats(federation)
    assert keys(*counted.clients.values(), counted.test) == keys(rows)
    assert len(counted.test) == pytest.approx(100, abs=25)
    assert not weighting or keys(*counted.client_tests.values()) == keys(counted.test)


def test_minus_zero_is_zero_and_the_target_is_part_of_a_row():
    first, second, third = row_keys(Samples(np.array([[0.0], [-0.0], [0.0]], "f4"), np.array([1, 1, 0])))
    assert first == second != third


def test_shards_as_large_as_the_clients_give_their_shapley_values_intervals_and_parts():
    """A batch holds all of a client's rows, so their order does not matter."""
    federation, settings = make_federation(sizes=(20,) * 4), {"utility": "log-loss"}
    by_shard = value(federation, method_options={"shard_rows": 20}, **settings)
    plain = value(federation, method="shapley", **settings)
    pd.testing.assert_frame_equal(by_shard.to_frame(), plain.to_frame(), atol=1e-5)
    pd.testing.assert_frame_equal(pd.DataFrame(by_shard.by_class), pd.DataFrame(plain.by_class), atol=1e-5)


def test_the_margins_of_sums_hold_the_exact_values():
    federation, options = make_federation(sizes=(50, 30, 20)), {"shard_rows": 10}
    runner = MethodRunner(federation, Settings.parse(QUICK))
    exact = runner.value("shard-shapley", budget=1023, options=options).contributions
    samples = [
        runner.value("shard-shapley", budget=200, options=options, seed=seed).intervals for seed in range(20)
    ]
    assert np.mean([low <= exact[c] <= high for found in samples for c, (low, high) in found.items()]) > 0.85
    assert max(high - low for found in samples for low, high in found.values()) < sum(exact.values()) / 5


def test_a_saved_result_verifies_and_changed_stakes_do_not():
    federation = with_hold_out(replace(make_federation(sizes=(60, 40, 3)), test=None), 0, 1, "rows", folds=2)
    valuation = value(federation, repeats=2, budget=100)
    assert value(federation, repeats=2, budget=100).trained == 0
    assert sum(valuation.by_site["c0"].values()) != 0 and [*valuation.by_site["c0"]] == ["c0", "c1", "c2"]
    flce.save_valuation(valuation, "saved")
    loaded = flce.load_valuation("saved")
    assert loaded.utilities()["members"].tolist() == valuation.utilities()["members"].tolist()

    def statuses(stated):
        again = check_source(stated, federation, Settings.parse(QUICK), Progress(), sample=4, tolerance=1e-5)
        return [check.status for check in [*check_contributions(stated, None), *again]]

    assert statuses(loaded) == ["passed"] * 3
    ownership = loaded.record.ownership
    moved = replace(ownership, rows=ownership.rows | {loaded.players[0]: {"c2": 3.0}})
    assert statuses(replace(loaded, record=replace(loaded.record, ownership=moved)))[:2] == ["failed"] * 2


def test_a_stored_sample_opens_and_replays():
    valuation = flce.load_valuation(Path(__file__).parents[1] / "fixtures" / "valuation-1-shards")
    assert valuation.players == ["shard 1", "shard 2", "shard 3"]
    assert valuation.record.ownership.held(["c0", "c1"]).tolist() == [[10, 10, 0], [0, 0, 9]]
    assert [check.status for check in check_contributions(valuation, None)] == ["passed"]


def test_the_commands_pay_compare_and_verify(flce_json):
    rows = make_federation(sizes=(120,)).clients["c0"]
    table = pd.DataFrame(rows.features, columns=[*"pqrs"]).assign(y=rows.targets, who=[*"abc"] * 40)
    pd.concat([table, table[table.who == "a"].assign(who="a2")]).to_csv("rows.csv", index=False)
    data = "--data rows.csv --target y --client-column who --rounds 3 --lr 0.05 --budget 100 --no-tracking"
    result = flce_json(f"estimate {data} --method shard-shapley --pot 100 --output out --statements")
    assert sum(map(float, [*result["payouts"].values(), *result["withheld"].values()])) == pytest.approx(100)
    assert "shards of one size" in Path("out/report.html").read_text(encoding="utf-8")
    checks = flce_json("verify out --data rows.csv")["checks"]
    assert {check["status"] for check in checks} == {"passed"}
    (compared,) = flce_json(f"compare {data} --methods shard-shapley --seeds 1")["results"]
    assert compared["contributions"] == result["contributions"]


def test_what_cannot_be_cut_is_refused():
    with pytest.raises(flce.InputError, match="each hold rows of their own"):
        flce.estimate(additive_game([1, 2]), method="shard-shapley")
    with pytest.raises(flce.InputError, match="only 1,000 rows"):
        value(EQUAL, method_options={"shard_rows": 5000})
    with pytest.raises(flce.InputError, match="at most 500 shards"):
        value(EQUAL, method_options={"shard_rows": 1})
