"""The Python calls give what the commands give, and do nothing that was not asked for."""

import logging
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.pipelines.cli import run
from flce.pipelines.comparison.view import SECONDS

DATA = "--dataset tictactoe --clients 3 --rounds 2"
STUDY = "design: removal\ndatasets: [tictactoe]\nseeds: 2\nsettings: {clients: 3, rounds: 2}\n"
GLOVES = {"clients": ["a", "b", "<i>$right^$"]}


def gloves(members):
    return "<i>$right^$" in members and len(members) > 1


def equal(game):
    return np.ones(game.n_clients)


@pytest.fixture
def federation():
    return flce.load_dataset("tictactoe", clients=3)


@pytest.fixture
def logged(mlflow_client):
    """Return what a run and its children hold, apart from timings and the settings that loaded the data."""

    def contents(run_id):
        found = mlflow_client.get_run(run_id)
        children = mlflow_client.search_runs(
            [found.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run_id}'"
        )
        return {
            "name": (found.info.run_name, found.data.tags["flce.kind"], found.info.status),
            "metrics": {
                k: v
                for k, v in found.data.metrics.items()
                if not k.startswith(("cost", "score/cold", SECONDS))
            },
            "files": {file.path for file in mlflow_client.list_artifacts(run_id)} - {"columns.csv"},
            "children": {child.info.run_name: contents(child.info.run_id) for child in children},
        }

    return contents


def test_a_function_is_compared_quietly_under_any_kind_of_method(capsys):
    comparison = flce.compare(gloves, ["shapley", equal], **GLOVES)
    assert list(comparison.valuations["shapley"].contributions.values()) == pytest.approx(
        [1 / 6, 1 / 6, 2 / 3]
    )
    error = np.sqrt(np.mean((1 - np.array([1, 1, 4]) / 6) ** 2))
    assert comparison.to_frame().rmse.to_dict() == pytest.approx({"shapley": 0, "equal": error})
    assert capsys.readouterr() == ("", "")
    assert list(Path().iterdir()) == []


@pytest.mark.slow
@pytest.mark.charts
def test_users_text_stays_text_in_displays_plots_and_folders():
    odd = flce.method("../<b>$x^$")(lambda game: equal(game))
    valuation = flce.estimate(gloves, method=odd, **GLOVES)
    for result in (valuation, flce.report(valuation), flce.compare(gloves, odd, output="out", **GLOVES)):
        html = result._repr_html_()
        assert "&lt;b&gt;" in html
        assert "<b>" not in html
        assert "<i>" not in html
        assert "../<b>$x^$" in repr(result)
        assert result.plot()._repr_png_().startswith(b"\x89PNG")  # As TeX, the names would raise.
    assert [path.as_posix() for path in Path().rglob("valuation.json")] == ["out/b-x/valuation.json"]


@pytest.mark.slow
def test_a_tracked_comparison_equals_the_commands(federation, logged, flce_json):
    printed = flce_json(f"compare {DATA} --methods shapley,random --seeds 1 --pot 10")
    comparison = flce.compare(federation, "shapley,random", rounds=2, seeds=1, pot=Decimal(10), threads=1)
    run_id, link = flce.track(comparison)
    assert logged(run_id) == logged(printed["run_id"])
    assert link == printed["link"].replace(printed["run_id"], run_id)


@pytest.mark.slow
def test_a_report_flags_pays_and_verifies(federation, logged, flce_json):
    printed = flce_json(f"estimate {DATA} --attack free-ride --method surrogate-shapley --pot 100")
    attacked = flce.attack(federation, "free-ride")
    valuation = flce.estimate(attacked, rounds=2, method="surrogate-shapley", threads=1)
    report = flce.report(valuation, attacked, pot=100, output="out")
    assert [(flag["client"], flag["kind"]) for flag in report.flags] == [(federation.names[0], "free rider")]
    assert report.payouts == {client: Decimal(amount) for client, amount in printed["payouts"].items()}
    assert report.to_frame().payout.to_dict() == report.payouts
    assert report.to_html() == Path("out/report.html").read_text("utf-8")
    run_id = flce.track(report).run_id
    assert logged(run_id) == logged(printed["run_id"])
    assert [run(["verify", result]) for result in ("out", run_id)] == [0, 0]
    with pytest.raises(flce.InputError, match="not the one that was valued"):
        flce.report(valuation, federation)


def test_a_valuation_is_tracked_in_the_named_experiment(mlflow_client):
    found = mlflow_client.get_run(flce.track(flce.estimate(gloves, **GLOVES), "mine").run_id)
    assert mlflow_client.get_experiment(found.info.experiment_id).name == "mine"
    assert found.data.metrics["contribution/a"] == pytest.approx(1 / 6)


@pytest.mark.slow
def test_tuning_equals_the_commands_and_its_settings_pass_on(federation, logged, flce_json, monkeypatch):
    monkeypatch.setattr("flce.pipelines.tuning.run.TEST_SEEDS", 2)
    printed = flce_json(f"tune {DATA} --trials 2")
    monkeypatch.setenv("FLCE_CACHE_DIR", "other")
    tuning = flce.tune(federation, rounds=2, trials=2, threads=1)
    assert tuning.settings == {**printed["best"], "rounds": 2, "threads": 1}
    assert (tuning.scores["test"], len(tuning.to_frame())) == (printed["test"], 2)
    by_command = logged(printed["run_id"])  # Tracking the study again moves the mark of its best trial.
    assert logged(flce.track(tuning).run_id) == by_command
    tuned = flce_json(f"estimate {DATA} --tuned --no-tracking --no-flags")
    assert flce.estimate(federation, **tuning.settings).contributions == tuned["contributions"]


@pytest.mark.slow
def test_a_study_equals_the_commands_and_takes_functions(logged, flce_json):
    Path("small.yaml").write_text(STUDY)
    printed = flce_json("benchmark small.yaml --variants shapley --no-cache --output printed")
    study = flce.benchmark("small.yaml", variants=["shapley"], threads=1)
    assert study.to_frame().reset_index().to_dict("records") == printed["studies"][0]["results"]
    assert logged(flce.track(study).run_id) == logged(printed["run_id"])
    own = flce.benchmark(Path("small.yaml"), variants=["shapley", equal], threads=1)
    assert own.tables["cells"].status.tolist() == ["resumed", "run"] * 2
    assert [text.get_text() for text in own.plot().legends[0].texts] == ["shapley", "equal"]
    assert logged(flce.track(own).run_id)["metrics"]["cells/run"] == 2
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: flce.compare(data, method="shapley"), "Did you mean 'methods'"),
        (lambda data: flce.compare(data, [3]), "Bad method 3"),
        (lambda data: flce.compare(data, [lambda game: 0, lambda game: 1]), "Rename one"),
        (lambda data: flce.compare(gloves), "Give `clients`"),
        (lambda data: flce.tune(data, trails=3), "Did you mean 'trials'"),
        (lambda data: flce.tune("adult"), "Give a federation"),
        (lambda data: flce.benchmark("effectiveness", seed=1), "Did you mean 'seeds'"),
        (lambda data: flce.benchmark("paper"), "once for each study"),
        (lambda data: flce.report(data), "Give what estimate returns"),
        (lambda data: flce.track(data), "Cannot track a Federation"),
    ],
)
def test_mistakes_are_refused_before_any_work(call, message, federation):
    with pytest.raises(flce.InputError, match=message):
        call(federation)
    assert list(Path().iterdir()) == []


def test_a_warning_that_every_method_raises_is_given_once(caplog):
    def noisy(members):
        logging.getLogger("flce").warning("Mind the gap.")
        return len(members)

    flce.compare(noisy, ["shapley", "individual"], **GLOVES)
    assert caplog.messages.count("Mind the gap.") == 1
