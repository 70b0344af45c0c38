"""Using an earlier period's encoding again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.core.errors import InputError
from flce.data.encode.saved import encodings_by_fold, read_encoding
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.data.settings import TableSettings
from flce.data.sites.table import SiteTable

SAMPLE = Path(__file__).parents[2] / "fixtures" / "encoding-1.json"


def member(seed, rows=40):
    rng = np.random.default_rng(seed)
    dose = rng.normal(seed, 1, rows)
    return pd.DataFrame(
        {
            "dose": dose,
            "ward": rng.choice(["east", "west"], rows),
            "patient": rng.integers(60, size=rows),
            "y": np.where(dose > seed, "yes", "no"),
        }
    )


FOUNDERS = {name: member(seed) for seed, name in enumerate("abc")}


def load(clients, **options):
    return flce.load_table(clients, **{"target": "y", "ignore": "patient", "as_is": "all"} | options)


def digests(federation):
    folds = (federation, *federation.other_folds)
    return [(fold.test.digest, *(fold.clients[name].digest for name in FOUNDERS)) for fold in folds]


def saved(federation):
    Path("earlier").mkdir(exist_ok=True)
    Path("earlier/encoding.json").write_text(federation.encoding.model_dump_json())
    return "earlier"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"test": member(9)}])
def test_a_new_member_retrains_only_the_coalitions_that_hold_it(options):
    def trained(federation):
        return flce.estimate(federation, method="shapley", rounds=1, threads=1).trained

    first, joined = load(FOUNDERS, **options), FOUNDERS | {"new": member(5)}
    assert trained(first) == 7
    assert trained(load(joined, encoding_from=saved(first), **options)) == 8
    assert trained(load(joined, **options)) == 15


@pytest.mark.parametrize(
    "options",
    [{"folds": 3}, {"group": "patient"}, {"weighting": "site"}, {"target": "dose"}, {"positive": "no"}],
)
def test_the_founders_keep_their_digests_period_after_period(options, caplog):
    first = load(FOUNDERS, **options)
    second = load({"new": member(5)} | FOUNDERS, encoding_from=saved(first), **options)
    third = load(FOUNDERS | {"new": member(5), "newer": member(6)}, encoding_from=second, **options)
    assert digests(first) == digests(second) == digests(third)
    assert "no rows are held out from 'new', 'newer'" in caplog.text
    if "group" in options:
        assert not np.isin(second.clients["new"].groups, second.test.groups).any()
        assert 0 < len(second.clients["new"]) < 40


def test_a_changed_test_set_is_explained_and_drawn_from_everyone(caplog):
    grown = FOUNDERS | {"a": member(0, rows=50), "new": member(5)}
    later = load(grown, encoding_from=load(FOUNDERS))
    assert "every coalition is trained again" in caplog.text
    assert len(later.test) == 5 + 4 + 4 + 4
    assert later.encoding.tested_clients == ("a", "b", "c", "new")


def test_new_labels_and_columns_are_left_out_with_warnings(caplog):
    new = member(5).assign(ward="north", weight=70.5)
    new.loc[0, "dose"] = np.nan
    later = load(FOUNDERS | {"new": new}, encoding_from=load(FOUNDERS))
    features = later.clients["new"].features
    assert features.shape == (40, 3) and not features[:, 1:].any() and not features[0].any()
    assert "In 40 rows, column 'ward' holds a label that the earlier encoding lacks (north)" in caplog.text
    assert "Column 'weight' is left out: the earlier encoding has no such column" in caplog.text
    assert "column 'dose' is empty" in caplog.text


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (member(5).assign(y="maybe"), {}, "label 'maybe' in 'y', which the earlier encoding lacks"),
        (member(5).drop(columns="ward"), {}, "no column 'ward', which the earlier encoding uses"),
        (member(5).assign(dose="high"), {}, "not a finite number"),
        (member(5), {"target": "ward"}, "whose target is 'y'"),
        (member(5), {"task": "regression"}, "whose task is binary"),
        (member(5), {"positive": "no"}, r"yes \(positive\)"),
        (member(5), {"ignore": "dose"}, "reads that column as --numeric does"),
        (member(5), {"ignore": (), "numeric": "patient"}, "does not use that column"),
    ],
)
def test_what_the_earlier_encoding_cannot_express_is_refused(new, options, message):
    with pytest.raises(InputError, match=message):
        load(FOUNDERS | {"new": new}, encoding_from=load(FOUNDERS), **options)


def test_a_stored_encoding_still_opens_and_live_sites_can_use_it():
    Path("a.csv").write_text("dose,ward,patient,y\n" + "3,West,1,yes\n-1,east,2,no\n" * 5)
    settings = DataSettings(data=("a.csv",), target="y", clients=1, encoding_from=SAMPLE)
    expected = [[1, 0, 1], [-1, 1, 0]] * 5
    pooled = load_federation(settings, 0, needs_test=False).clients["c0"]
    assert (pooled.features.tolist(), pooled.targets.tolist()) == (expected, [1, 0] * 5)
    reading = TableSettings(target="y")
    site = SiteTable(Path("a.csv"), reading, seed=0, hold_out=False)
    (sent,) = encodings_by_fold(read_encoding(SAMPLE), 1)
    assert site.encode(sent)[0].digest == pooled.digest
    assert "tested_clients" not in sent.model_dump()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "Give --encoding-from the --output folder"),
        ({"format": 2}, "from a newer flce"),
        ({"width": 7}, "widths do not add up"),
        ("{", "not an encoding that flce saved"),
    ],
)
def test_a_bad_file_is_refused(change, message):
    if change is not None:
        text = change if isinstance(change, str) else json.dumps(json.loads(SAMPLE.read_text()) | change)
        Path("encoding.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_encoding(Path())
