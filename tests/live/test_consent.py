"""A site is shown the plan, approves it or not, and refuses any other."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.audit.detectors.screening import value_and_screen
from flce.core.progress import Progress
from flce.core.settings import take
from flce.live.connect import open_live
from flce.live.protocol.messages import Reply, Request, pack, unpack
from flce.pipelines.cli import run
from flce.pipelines.deployment.joining import run_site
from flce.pipelines.deployment.serving import invite, site_plans
from flce.settings import Settings
from flce.utilities.choice import needs_hold_out
from tests.live.sites import SIZES, InProcess, make_site, write_files

pytest.importorskip("flwr", reason="needs the flower extra")
PLANNED = {"target": "y", "rounds": 2, "lr": 0.05, "threads": 1}
JOIN = "join consortium/invitations/north.json --data north.csv"


@pytest.fixture(autouse=True)
def files():
    return write_files()


def sites_that_approved(files, values):
    plans = site_plans(values, tuple(SIZES))
    return InProcess(make_site(path, plan=plans[path.stem]) for path in files)


def value(sites, values):
    settings = take(values, Settings)
    live = open_live(values, sites, seed=settings.seed, hold_out=needs_hold_out(settings))
    return value_and_screen(live, settings, Progress())


def holds_data(reply):
    header, arrays = unpack(reply)
    told = Reply.model_validate(header).model_dump(exclude_defaults=True)
    return bool(arrays or told.keys() - {"error", "limits", "seconds"})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"target": "ward"}, "target"),
        ({"ignore": "age"}, "columns"),
        ({"recode": {"column": "age", "missing": 50}}, "columns"),
        ({"explain_by": "ward"}, "columns"),
        ({"seed": 1}, "seed"),
        ({"folds": 3}, "test rows"),
        ({"utility": "cosine-gradient"}, "test rows"),
    ],
    ids=str,
)
def test_an_unapproved_plan_gets_no_reply_that_holds_data(files, change, named):
    sites = sites_that_approved(files, PLANNED)
    with pytest.raises(
        flce.InputError, match=f"approved another plan, from which this departs in the {named}"
    ):
        value(sites, PLANNED | change)
    assert len(sites.messages) == 3 and not any(holds_data(reply) for _, _, reply in sites.messages)


def test_no_later_request_can_depart_from_the_plan_either(files):
    value(sites := sites_that_approved(files, PLANNED), PLANNED)
    request = next(sent for name, sent, _ in sites.messages if name == "north" and b'"train"' in sent)
    assert holds_data(sites.sites["north"].answer(request))

    def other_target(header):
        columns = header["encodings"][0]["columns"]
        columns[0]["name"], columns[-2]["name"] = columns[-2]["name"], columns[0]["name"]

    changes = {
        "target": other_target,
        "training": lambda header: header["tasks"][0].update(
            training=json.dumps({"lr": 0.05, "batch_size": 1})
        ),
        "parts of the rows": lambda header: header["tasks"][0].update(
            portion={"kind": "fraction", "share": 0.5, "seed": 0}
        ),
        "folds": lambda header: header["tasks"][0].update(deal=[3, 0]),
    }
    for named, change in changes.items():
        header, arrays = unpack(request)
        change(header)
        reply = sites.sites["north"].answer(pack(Request.model_validate(header), arrays))
        assert not holds_data(reply) and f"departs in the {named}" in unpack(reply)[0]["error"]
    with pytest.raises(flce.InputError, match="passes over the rows of client"):
        value(sites, PLANNED | {"rounds": 20})


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 50, "strategy": "fedprox"},
        {
            "more_data": True,
            "ignore": "age",
            "recode": {"site": "east", "column": "ward", "labels": {"a": "A"}},
        },
        {"method": "shard-shapley", "method_options": {"shard_rows": 60}, "folds": 2},
        {"method": "multi-round", "repeats": 2, "local_epochs": 2},
        {"utility": "cosine-gradient"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_approved_plan_changes_no_figure(files, options):
    values = PLANNED | options | {"cache": False}
    approved, free = sites_that_approved(files, values), InProcess(map(make_site, files))
    (found, flags), (expected, _) = value(approved, values), value(free, values)
    assert found.contributions == expected.contributions and not flags.failed


@pytest.fixture
def joined(monkeypatch):
    """Stop a site where it would connect, and say so."""

    def connect(*_):
        raise flce.InputError("It connects.")

    monkeypatch.setattr("flce.pipelines.deployment.joining._answer_until_the_end", connect)


def invited(**options):
    invite({"site": tuple(SIZES), "address": "127.0.0.1", "target": "y", **options})


def approval(**limits):
    """Return the digest that the site's page names."""
    site = {"invitation": "consortium/invitations/north.json", "data": "north.csv"}
    return run_site(site | limits | {"print_plan": "plan.html"}, ask=None).split()[-1]


@pytest.mark.parametrize(
    ("options", "typed", "outcome"),
    [
        ("", "y", "It connects"),
        ("", "n", "not approved"),
        ("", None, "not approved"),
        ("--approve 0a", "y", "another plan"),
    ],
)
def test_a_site_connects_only_once_it_has_approved(options, typed, outcome, joined, monkeypatch, capsys):
    invited()
    monkeypatch.setattr("sys.stdin.isatty", lambda: typed is not None)
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda _: typed)
    assert run(f"{JOIN} {options}".split()) == 2
    screen = capsys.readouterr()
    assert outcome in screen.err and (options or "predicts “y”" in " ".join(screen.out.split()))


def test_an_approval_in_advance_holds_for_that_plan_server_and_file_only(files, joined, flce_error):
    invited()
    digest = approval()
    invited(pot=100, output="next quarter")
    assert "It connects" in flce_error(f"{JOIN} --approve {digest}")
    assert digest not in (approval(min_label_rows=1), approval(test="south.csv"))
    table = pd.read_csv(files[0])
    table.assign(diagnosis=table.ward).to_csv(files[0], index=False)
    assert approval() != digest
    table.to_csv(files[0], index=False)
    for change in (
        {"target": "ward"},
        {"hidden": 99},
        {"rounds": 21},
        {"keep_model": True},
        {"site": ("north", "west")},
        {"address": "localhost"},
    ):
        invited(**change)
        assert approval() != digest
    assert "another plan" in flce_error(f"{JOIN} --approve {digest}")


def test_the_page_for_an_officer_says_who_learns_what(files, joined, flce_error):
    def page(**options):
        invited(**options)
        digest, text = approval(private="age"), Path("plan.html").read_text()
        assert digest in text and ("keeps the joint model" in text) == ("keep_model" in options)
        return text

    pd.read_csv(files[0]).rename(columns={"dose": "<b>dose"}).to_csv(files[0], index=False)
    usual, with_test = page(), page(test="south.csv")
    by_rounds = page(test="south.csv", method="multi-round", keep_model=True)
    assert "may learn from: &lt;b&gt;dose, ward." in usual and "nothing is told: age." in usual
    assert ["on your rows alone, in order to" in text for text in (usual, with_test, by_rounds)] == [1, 0, 0]
    assert ["work out your updates" in text for text in (usual, with_test, by_rounds)] == [1, 1, 0]
    assert "own files" in flce_error(f"{JOIN} --print-plan north.csv")
    assert "is not as flce serve wrote it" in flce_error("join south.csv --data north.csv")
    Path("other.json").write_text('{"format": "csv"}')
    assert "is not as flce serve wrote it" in flce_error("join other.json --data north.csv")
    invited(model="tests.engines.modules:with_batch_norm")
    assert "--allow-model" in flce_error(JOIN)
    invited(model="logistic")
    assert "needs exact sums" in flce_error(f"{JOIN} --clip 1")


def test_sites_without_test_rows_are_sent_no_model_of_anothers_rows_alone(files):
    """After one round, such a model is the initial one plus that site's update."""
    (held,) = write_files(sizes={"held": 200}, seed=1)
    values = PLANNED | {"test": held, "rounds": 1}
    _, screening = value(sites := sites_that_approved(files, values), values)
    assert "tested for wrong labels" in " ".join(screening.notes)
    received = {name: [] for name in SIZES}
    alone = {}
    for name, request, reply in sites.messages:
        stacks, updates = unpack(request)[1], unpack(reply)[1]
        received[name] += [model for stack in stacks.values() for model in stack]
        if "0.updates" in updates:
            alone.setdefault(name, stacks["0"] + updates["0.updates"])
    for name, models in received.items():
        others = np.concatenate([own for other, own in alone.items() if other != name])
        assert np.abs(np.array(models)[:, None] - others).max(axis=2).min() > 1e-4
