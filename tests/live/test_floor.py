"""No combination of the sums that a site tells rests on fewer rows than its floor."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.data.federation import Deal
from flce.data.load.settings import DataSettings
from flce.data.split.crossing import fewest_singled_out
from flce.live.protocol.messages import Reply, unpack
from flce.live.protocol.settings import SitePolicy
from flce.live.transports.local import local_clients
from flce.scoring.sites import divided_rows
from flce.training.execution import Execution
from tests.live.sites import meet, write_files


def singles_out(sets, n_rows):
    """Whether the sums over some sets (sets, rows) give one over so many rows, by trying every choice."""
    projection, choices = np.linalg.pinv(sets) @ sets, np.array([*combinations(range(sets.shape[1]), n_rows)])
    return np.linalg.eigvalsh(projection[choices[:, :, None], choices[:, None]]).max() > 1 - 1e-9


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=11))
def test_the_smallest_cut_is_the_fewest_rows_that_can_be_singled_out(pairs):
    one, other = np.array(pairs).T
    sets = np.vstack([np.arange(3)[:, None] == one, np.arange(3)[:, None] == other]).astype(float)
    assert fewest_singled_out(one, other) == next(n for n in range(1, 12) if singles_out(sets, n))


@pytest.mark.parametrize("options", [{}, {"folds": 4}, {"explain_by": "ward"}, {"group": "family"}], ids=str)
@pytest.mark.slow
def test_all_sums_of_the_target_taken_together_keep_the_floor(options, monkeypatch):
    told, divide, n_rows, floor = [], divided_rows.divide, 45, 4

    def listening(rows, *arguments):
        sets, _, described = found = divide(rows, *arguments)
        ways = [rows.origins[numbers == each] for numbers, count in sets.ways for each in range(count)]
        told.append((described.breakdown.digest, [np.isin(np.arange(n_rows), way) for way in ways]))
        return found

    monkeypatch.setattr(divided_rows, "divide", listening)
    files, n_scoring = write_files("regression", {"north": n_rows, "south": 200}), 0
    for path in files:
        table = pd.read_csv(path).drop(columns="patient")
        table.assign(family=table.index + 1_000).to_csv(path, index=False)
    for seed in range(4):
        live = meet(files, {"north": {"min_label_rows": floor}}, seed=seed, **options)
        deals = [live.dealt(Deal(options.get("folds", 5), number)) for number in range(2)]
        folds = [fold for first in (live, *deals) for fold in (first, *first.other_folds())]
        sent = {fold.holdings["north"].test_sets.digest for fold in folds if "north" in fold.test_sites}
        sets = [np.ones(n_rows), *(each for digest, own in told if digest in sent for each in own)]
        assert not singles_out(np.array(sets, float), floor - 1)
        n_scoring += "north" in deals[0].test_sites
    assert n_scoring >= (4 if "group" not in options else 1)


def test_the_columns_are_summed_once_however_many_folds_there_are():
    """North has eight doses, so the difference between two folds' sums would be that of one or two."""
    files = write_files()
    table = pd.read_csv(files[0])
    table.assign(dose=table.dose.where(table.index % 19 == 0)).to_csv(files[0], index=False)

    def told(floor):
        live = meet(files, {"north": {"min_label_rows": floor}}, folds=5)
        replies = [
            Reply.model_validate(unpack(r)[0])
            for n, _, r in live.connection.transport.messages
            if n == "north"
        ]
        described, held = [replies[0].description, *replies[0].other_descriptions], replies[1]
        rows = [each.mean_row for each in (held.holdings, *held.other_holdings) if each.mean_row]
        return len({each.column("dose").numbers.moments.mean for each in described}), len(rows)

    assert told(5) == (1, 1) and told(1)[0] > 1


def test_a_few_values_beside_a_common_one_get_no_mean():
    files = write_files()
    pd.read_csv(files[0]).assign(dose=[1.375, 0.625] + [0.0] * 148).to_csv(files[0], index=False)
    live = meet(files, {"north": {"min_label_rows": 5}}, hold_out=False, as_is="dose")
    assert live.descriptions["north"].column("dose").numbers.moments is None
    dose = live.encoding.features[1]
    assert live.holdings["north"].mean_row[1] == pytest.approx(-dose.mean / dose.deviation)


def test_a_rehearsal_has_the_limits_of_a_real_site():
    transport = local_clients(DataSettings(data=write_files(), target="y"), {}, Execution())
    assert transport._sites["north"]().file.policy.model_dump() == SitePolicy(share_errors=True).model_dump()
