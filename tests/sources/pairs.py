"""The same rows as each kind of source, and the command line of each feature."""

import contextlib
import io
import json
import shlex
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import flce
from flce.core.features import FEATURES, OFFERS, refusal
from flce.pipelines.cli import run
from tests.live.sites import InProcess, make_site

IN_ROUNDS, IN_ONE_PIECE = (f"tests.sources.mean_models:{name}" for name in ("InRounds", "InOnePiece"))
SITES = {"north": 120, "south": 80, "east": 60}
COLUMNS = {"left": ["dose"], "right": ["age", "pulse"]}
OPTIONS = {
    "retraining": "--method shapley",
    "round methods": "--method multi-round",
    "row methods": "--method fedce",
    "shards": "--method shard-shapley --method-option shard_rows=60",
    "update utilities": "--utility cosine-gradient --method shapley",
    "row utilities": "--utility data-quantity --method shapley",
    "column utilities": "--utility verfedsv --method shapley",
    "scikit-learn models": f"--model {IN_ONE_PIECE}",
    "stepwise models": "--model logistic",
    "repeats": "--repeats 2",
    "owners": "--owner both=north,east",
    "folds": "--folds 3",
    "groups": "--group family",
    "latest": "--latest day",
    "slices": "--explain-by ward",
    "site tests": "--weighting site",
    "more data": "--more-data",
    "applicants": "--applicant east",
    "attacks": "--attack flip-labels --attacker south --attack-ratio 1",
    "update attacks": "--attack free-ride --attacker south",
    "tuning": "--tuned",
    "cluster": "--scheduler tcp://127.0.0.1:1",
}
FIGURES = ("contributions", "grand_utility", "empty_utility", "slices", "more_data", "loss_without")


def write_rows():
    rng, n = np.random.default_rng(0), sum(SITES.values())
    table = pd.DataFrame(rng.normal(size=(n, 3)).round(3), columns=["dose", "age", "pulse"])
    table["y"] = (table.dose + table.age / 2 + rng.normal(0, 0.7, n) > 0).astype(int)
    table = table.assign(family=np.arange(n) // 2, day=rng.permutation(n), ward=rng.choice([*"ab"], n))
    for name, end in zip(SITES, np.cumsum([*SITES.values()]), strict=True):
        table[end - SITES[name] : end].to_csv(f"{name}.csv", index=False)
    table.to_csv("all.csv", index=False)
    table["key"] = [f"k{row:03}" for row in range(n)]
    table[["key", "y", "family", "day", "ward", *COLUMNS["left"]]].to_csv("left.csv", index=False)
    table[["key", *COLUMNS["right"]]].to_csv("right.csv", index=False)
    Path("space.yaml").write_text("model_options: {scale: [2.0]}")
    Path("penalty.yaml").write_text("model_options: {penalty: [20.0]}")


def command(line):
    """Return what a command prints as JSON, or its message if it refuses."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run([*shlex.split(line), "--threads", "1", "--no-tracking", "--json"])
    assert status in (0, 2), err.getvalue()
    return (
        json.loads(out.getvalue())
        if status == 0
        else " ".join(err.getvalue().partition("Error: ")[2].split())
    )


def unless_in(options, **defaults):
    return "".join(f" --{name} {value}" for name, value in defaults.items() if f"--{name} " not in options)


def on_files(files, options, model=IN_ROUNDS, ignored=(), more=""):
    """Value files. The columns that options name are never features, so that all sources have the same."""
    unnamed = [name for name in ("family", "day") if name not in options]
    ignore = " --ignore ".join([*unnamed, "ward", *ignored])
    in_rounds = model == IN_ROUNDS and "--model" not in options
    given = f"{' '.join(f'--data {name}.csv' for name in files)} --target y --ignore {ignore} {more}"
    given += " --rounds 1 --batch-size 1000" * in_rounds + unless_in(options, model=model, utility="log-loss")
    given += " --model-input encoded" * (
        IN_ONE_PIECE in given + options
    )  # It is compared with one in rounds.
    if "--tuned" in options and "--live" not in more:
        space = "penalty" if model == "logistic" else "space"
        assert command(f"tune {given} --space {space}.yaml --trials 3")["recommended"]
    return command(f"estimate {given} --no-flags {options}")


def tested_at_sites(options):
    needs_one_test_set = "--utility" in options or "fedce" in options
    return "" if needs_one_test_set else unless_in(options, weighting="rows")


def pooled(options, model=IN_ROUNDS):
    return on_files(SITES, options, model, more=tested_at_sites(options))


def live(options, model=IN_ROUNDS):
    if "--attack" in options:  # Only sites that flce starts itself can be told to attack.
        return on_files(SITES, options, model, more="--live local")
    sites = [make_site(f"{name}.csv", allow_model=[IN_ROUNDS]) for name in SITES]
    with patch("flce.live.connect.serve_sites", lambda _: InProcess(sites)):
        return on_files([], options, model, more="--live flower")


@cache
def summary(name):
    flce.summarize(f"{name}.csv", f"{name}.json", target="y", ignore=["family", "day"], min_label_rows=1)
    return Path(f"{name}.json").read_bytes()


def summaries(options):
    for name in SITES:
        Path(f"{name}.json").write_bytes(summary(name))
    return command(f"estimate {' '.join(f'--summary {name}.json' for name in SITES)} --no-flags {options}")


def vertical(options):
    options = options.replace("north,east", "left,right").replace("east", "right")
    return on_files(COLUMNS, options, IN_ONE_PIECE, more="--vertical --key key")


def loaded(hold_out=True):
    files = [f"{name}.csv" for name in SITES]
    return flce.load_table(files, target="y", ignore=["family", "day", "ward"], hold_out=hold_out)


def recording(options):
    federation = loaded(hold_out="--utility" not in options)
    replies = {
        name: ({"weights": (rows.features * (2 * rows.targets[:, None] - 1)).mean(axis=0)}, len(rows))
        for name, rows in federation.clients.items()
    }
    mean = np.average([model["weights"] for model, _ in replies.values()], axis=0, weights=federation.sizes)
    test = federation.test and (federation.test.features, federation.test.targets)
    recorder = flce.Recorder("run", {"weights": np.zeros(3, np.float32)}, strategy="fedavg", test=test)
    recorder.add_round(replies, {"weights": mean})
    given = "--recording run" + unless_in(options, utility="log-loss", method="multi-round")
    given += unless_in(options, model=IN_ROUNDS) if test else ""
    return command(f"estimate {given} --no-flags {options}")


@cache
def utilities():
    found = flce.estimate(
        loaded(), model=IN_ONE_PIECE, model_input="encoded", utility="log-loss", threads=1
    ).utilities()
    return found.assign(coalition=found.members.map("+".join))[["coalition", "utility"]]


def table(options):
    utilities().to_csv("v.csv", index=False)
    return command(f"estimate --utilities v.csv --no-flags {options}")


def scikit(options):
    return pooled(options, IN_ONE_PIECE)


VALUE = {
    "pooled": pooled,
    "scikit-learn": scikit,
    "stepwise": partial(pooled, model="logistic"),
    "live": live,
    "live stepwise": partial(live, model="logistic"),
    "summaries": summaries,
    "vertical": vertical,
    "recording": recording,
    "table": table,
}
WITH_A_MODEL = {
    "scikit-learn models": dict.fromkeys(("pooled", "stepwise"), "scikit-learn"),
    "stepwise models": dict.fromkeys(("pooled", "scikit-learn"), "stepwise") | {"live": "live stepwise"},
}
"""The kind that a source becomes when it is given such a model."""


@cache
def pooled_columns(options):
    """Return the Shapley values of two clients' columns, from one pooled table for each coalition."""
    options = "" if "--owner" in options or "--applicant" in options else options
    options = options.replace("--tuned", "--model-option scale=2.0")  # All coalitions share one tuning.
    both, left, right = (
        on_files(["all"], options, IN_ONE_PIECE, ignored, "--clients 1")
        for ignored in ([], COLUMNS["right"], COLUMNS["left"])
    )
    lead, gain = left["grand_utility"] - right["grand_utility"], both["grand_utility"] - both["empty_utility"]
    return {"left": (gain + lead) / 2, "right": (gain - lead) / 2}


def flat(figures, path=()):
    figures = dict(enumerate(figures)) if isinstance(figures, list) else figures
    if not isinstance(figures, dict):
        return {path: figures}
    return {key: value for name, part in figures.items() for key, value in flat(part, (*path, name)).items()}


@cache
def valued(kind, options):
    """The rows are the same in every test, and many pairs have one reference."""
    return VALUE[kind](options)


def check_pair(kind, feature, options=None):
    """The source gives the pooled answer, or refuses for the reason in the table."""
    write_rows()
    options = options or OPTIONS[feature]
    found = valued(kind, options)
    if (kind, feature) == ("live stepwise", "scikit-learn models"):  # That model replaces the stepwise one.
        kind = "live"
    if refusal(kind, feature):
        lacking = next(need for need in FEATURES[feature].needs if need not in OFFERS[kind].needs)
        assert f"needs {lacking}, but {OFFERS[kind].nature}." in found, found
        return
    assert isinstance(found, dict), found
    assert found["kind"] == WITH_A_MODEL.get(feature, {}).get(kind, kind)
    assert any(found["contributions"].values())
    options = "" if feature == "cluster" else options
    if feature == "column utilities":  # It has no pooled form.
        assert sum(found["contributions"].values()) == pytest.approx(found["grand_utility"])
    elif kind == "summaries" and feature == "applicants":
        joined = valued(kind, "")
        assert found["applicant"]["score_after"] == pytest.approx(joined["grand_utility"])
        assert list(found["applicant"]["shares_before"]) == ["north", "south"]
    elif kind == "summaries":  # Their blocks are no pooled folds. tests/summaries compares with a refit.
        grand = [each["grand_utility"] for each in (found, valued(kind, ""))]
        assert grand[0] == pytest.approx(grand[1])
        assert list(found["contributions"]) == (["both", "south"] if feature == "owners" else [*SITES])
        assert sum(found["contributions"].values()) == pytest.approx(grand[0] - found["empty_utility"])
    elif kind == "vertical":
        expected = pooled_columns(options)
        expected = {"both": sum(expected.values())} if feature == "owners" else expected
        assert found["contributions"] == pytest.approx(expected, abs=1e-6), (found["contributions"], expected)
    elif (kind, feature) == ("stepwise", "tuning"):  # No penalty beats the usual one on these rows.
        assert found["settings"]["tuned"] and found["contributions"] == valued(kind, "")["contributions"]
    elif kind in ("pooled", "stepwise"):
        found, plain = (flat({name: each[name] for name in FIGURES}) for each in (found, valued(kind, "")))
        same_model = "scikit-learn models" if kind == "pooled" else "stepwise models"
        changes_nothing = feature in ("retraining", same_model, "repeats", "cluster")
        assert (found == pytest.approx(plain, abs=1e-6)) == changes_nothing
    else:
        reference = partial(valued, "stepwise" if kind == "live stepwise" else "pooled")
        expected = reference(options + unless_in(options, method="multi-round") * (kind == "recording"))
        found, expected = (
            flat(
                {name: each[name] for name in FIGURES}
                | {"rows": found["data"].get("rows") and each["data"]["rows"]}
            )
            for each in (found, expected)
        )
        if kind == "table":  # Its differences have no margins.
            found, expected = (
                {at: v for at, v in each.items() if at[-1] not in (1, 2)} for each in (found, expected)
            )
        assert found == pytest.approx(expected, abs=1e-6), (found, expected)
