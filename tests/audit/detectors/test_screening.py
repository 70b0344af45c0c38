"""Which detectors run, what they share, and who is cleared."""

import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.linear_model import LogisticRegression

import flce
from flce.audit.detectors import catalogue, detector
from flce.audit.detectors.detector import Flag
from flce.audit.detectors.findings import Screening
from flce.audit.detectors.random_updates import RandomUpdates
from flce.audit.detectors.screening import screen_record, value_and_screen
from flce.core.progress import Progress
from flce.models import frozen
from flce.settings import Settings
from flce.training import job
from tests.audit.detectors.screenings import examine, kinds, rounds_of
from tests.federations import make_federation
from tests.models.test_frozen import with_backbone

NEGATIVE = detector.FlagKind("negative", "subtracts")

FEDERATION = make_federation(sizes=(80,) * 3, test_rows=200)
ALL = ["c0", "c1", "c2"]


def counting_passes(history):
    """Return the history, and a list that grows by one whenever it is read."""
    passes, read = [], history.read
    return history.with_changes(read=lambda: passes.append(1) or read(), digest="some rounds"), passes


def with_idle_c1():
    updates = np.random.default_rng(0).normal(size=(4, 3, 30))
    updates[:, 1] = 0
    return updates


class Totals(NamedTuple):
    total: np.ndarray


class NegativeUpdates(detector.UpdateDetector[Totals]):
    name = "signs"
    raises = (NEGATIVE,)
    cached_as = Totals

    def start(self, n_parameters):
        self.total = np.zeros(len(self.clients))

    def read(self, round_, updates):
        self.total += updates.sum(dim=1).numpy()

    def measure(self):
        return Totals(self.total)

    def judge(self, found):
        for i in np.flatnonzero(found.total < 0):
            yield detector.suspect(self.clients[i], NEGATIVE, "It is below zero.", total=found.total[i])

    def note(self, found):
        yield "Signs were examined."


def test_a_new_detector_is_one_class_and_its_line_and_shares_the_rounds_and_the_cache(monkeypatch):
    stored = {"client": "c2", "kind": "negative", "evidence": "It is below zero.", "numbers": {"total": -6}}
    with pytest.raises(ValidationError, match="no detector raises the flag 'negative'"):
        Screening(flags=[stored], notes=[])
    monkeypatch.setattr(catalogue, "DETECTORS", [*catalogue.DETECTORS, NegativeUpdates])
    history, passes = counting_passes(rounds_of(np.tile([[1, 2], [2, 1], [-1, -2]], (2, 1, 1))))
    first, again = (examine(history, catalogue.DETECTORS) for _ in range(2))
    assert (first, len(passes)) == (again, 1)
    assert first.flags == [Flag(**stored)] and catalogue.headlines()["negative"] == "subtracts"
    assert first.notes[-1] == "Signs were examined."


@pytest.mark.parametrize("step", ["start", "read", "measure", "judge"])
def test_one_detectors_error_keeps_the_others_flags_and_clears_nobody(monkeypatch, caplog, step):
    history = rounds_of(with_idle_c1())
    assert examine(history).examined == ALL
    monkeypatch.setattr(RandomUpdates, step, lambda *arguments: 1 / 0)
    screening = examine(history)
    assert ([flag.client for flag in screening.flags], screening.examined) == (["c1"], [])
    assert "An error stopped the check of random updates: division by zero" in screening.notes
    assert "The valuation stands" in caplog.text


def test_a_rerun_reads_the_cache_and_a_model_too_large_to_examine_clears_nobody(monkeypatch, caplog):
    federation = flce.attack(FEDERATION, "free-ride")
    first = examine(federation, rounds=3, effects=True)
    monkeypatch.setattr(detector, "MOST_HELD", 10)
    assert examine(federation, rounds=3, effects=True) == first
    assert (kinds(first), first.examined) == ({"c0": "free rider"}, ALL)
    failed = examine(federation, rounds=3, seed=1)
    assert failed.examined == [] and "3 clients × 97 parameters exceed 10" in failed.notes[1]
    assert caplog.text.count("The valuation stands") == 1


@pytest.mark.parametrize(
    ("owners", "examined"), [({}, ["c0", "c1"]), ({"a": ["c0", "c1"]}, ["a"]), ({"a": ["c0", "c2"]}, ["c1"])]
)
def test_a_name_that_never_took_part_is_not_cleared_and_neither_is_its_owner(owners, examined):
    updates, weights = with_idle_c1(), np.ones((4, 3))
    updates[:, 2] = weights[:, 2] = 0
    assert examine(rounds_of(updates, weights), owners=owners).examined == examined


def test_rows_alone_raise_a_flag_and_clear_nobody():
    screening = examine(flce.attack(FEDERATION, "replicate"), utility="data-quantity")
    assert (kinds(screening), screening.examined) == ({"c0": "repeated rows"}, [])
    assert "data-quantity trains no model, so there are no updates to examine." in screening.notes[1]


def test_a_scikit_learn_model_clears_the_clients_whose_labels_it_judged():
    federation = flce.attack(FEDERATION, "flip-labels", attackers="c1", ratio=0.9)
    rows = federation.clients["c2"]
    federation = replace(
        federation, clients={**federation.clients, "c2": rows.take(np.flatnonzero(rows.targets))}
    )
    screening = examine(federation, model=LogisticRegression)
    assert (kinds(screening), screening.examined) == ({"c1": "harmful"}, ["c0", "c1"])
    assert examine(make_federation("multiclass"), model=LogisticRegression).examined == []


@pytest.mark.parametrize(("clients", "examined"), [("ab", []), ("cab", ["a", "b", "c"])])
def test_a_table_clears_the_clients_that_joined_enough_coalitions(clients, examined):
    assert screen_record(flce.estimate(len, clients=[*clients])).examined == examined


def test_an_own_utility_that_is_named_given_is_not_taken_for_a_table():
    def given(federation):
        return lambda coalitions: coalitions.sum(axis=1)

    _, screening = value_and_screen(flce.attack(FEDERATION, "replicate"), Settings(utility=given), Progress())
    assert (kinds(screening), screening.examined) == ({"c0": "repeated rows"}, [])


@pytest.mark.slow
def test_screening_never_holds_a_large_backbone_beside_the_valuations(monkeypatch):
    models, alive = weakref.WeakSet(), []

    def build(*arguments, build=job.build_model):
        alive.append(len(models))
        models.add(model := build(*arguments))
        return model

    monkeypatch.setattr(job, "build_model", build)
    monkeypatch.setattr(frozen, "LARGE_BACKBONE", 100)
    settings = {"model": with_backbone, "rounds": 1, "repeats": 2, "owners": {"a": ["c0", "c1"]}}
    _, screening = value_and_screen(FEDERATION, Settings.parse(settings), Progress())
    assert screening.examined == ["a", "c2"]
    assert len(alive) >= 3 and not any(alive) and not models
