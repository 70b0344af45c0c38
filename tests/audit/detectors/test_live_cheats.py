"""Attacks at live sites, and the permuted models that expose them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import flce
from flce.audit.detectors.permuted_models import PermutedModels
from flce.audit.detectors.screening import value_and_screen
from flce.audit.detectors.summaries import AlikeSummaries
from flce.core.progress import Progress
from flce.data.columns.inference import NumberPattern
from flce.data.sites.description import ColumnSummary, Description, Moments, NumberSummary
from flce.engines.reference import predict_rows
from flce.federated.permuted_models import permutations
from flce.live.site.simulated_attacks import SiteAttack
from flce.models.flat import flatten
from flce.settings import Settings
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training
from tests.audit.detectors.screenings import examine
from tests.federations import make_federation
from tests.live.sites import meet, write_files

QUICK = {"rounds": 4, "lr": 0.05, "threads": 1, "utility": "log-loss"}


def value(attack=None, **values):
    live = meet(write_files(), {"east": {"attack": attack}}, **values)
    return value_and_screen(live, Settings.parse(QUICK), Progress())


def normalised(n_features):
    return nn.Sequential(nn.Linear(n_features, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 1))


class Skipping(nn.Module):
    """Its hidden units also reach the output directly, so another order changes what it computes."""

    def __init__(self, n_features):
        super().__init__()
        self.first, self.second = nn.Linear(n_features, 6), nn.Linear(6, 1)

    def forward(self, rows):
        hidden = self.first(rows)
        return self.second(hidden) + hidden[:, :1]


@pytest.mark.parametrize(("model", "can_be_permuted"), [("mlp", True), (normalised, True), (Skipping, False)])
def test_a_permuted_model_has_other_weights_and_the_same_outputs(model, can_be_permuted):
    federation, rng = make_federation("binary"), np.random.default_rng(0)
    job = make_job(federation.schema, Training(model=model), Execution(threads=1, device="cpu"))
    orders = permutations(job, 2, rng)
    assert len(orders) == 2 * can_be_permuted
    params = flatten(job.model) + torch.tensor(rng.random(len(flatten(job.model)), np.float32)) / 4
    for order in orders:
        assert (params[order] != params).float().mean() > 0.8
        rows = federation.test
        torch.testing.assert_close(predict_rows(job, params[order], rows), predict_rows(job, params, rows))


@pytest.mark.slow
def test_the_two_live_attacks_pay_and_are_flagged_and_nobody_else_is():
    honest, cleared = value()
    assert not cleared.flags and "permuted models to train and score" in " ".join(cleared.notes)
    stolen, screening = value(SiteAttack("swap-model", 0.6))
    ((client, kind, numbers),) = [(flag.client, flag.kind, flag.numbers) for flag in screening.flags]
    assert (client, kind) == ("east", "stolen model") and numbers["erased"] == pytest.approx(0.6, abs=0.1)
    assert stolen.contributions["east"] != honest.contributions["east"]
    lied, screening = value(SiteAttack("lie-scores"))
    assert [(flag.client, flag.kind) for flag in screening.flags] == [("east", "false scores")]
    assert lied.contributions["east"] > honest.contributions["east"] + 0.05
    assert lied.grand_utility == pytest.approx(honest.grand_utility)

    again, cached = value(SiteAttack("lie-scores"))
    assert (again.traffic["exchanges"], cached.flags) == (2, screening.flags)


def test_a_thief_is_flagged_when_it_has_only_the_model_and_its_copy_to_choose_from():
    live = meet(write_files("multiclass"), {"north": {"attack": SiteAttack("swap-model", 0.2)}})
    flags = examine(live, [PermutedModels], **QUICK).flags
    assert [(flag.client, flag.kind) for flag in flags] == [("north", "stolen model")]


def test_a_sites_own_noise_is_not_taken_for_theft():
    live = meet(write_files(), {"east": {"clip": 1, "noise": 0.1}})
    _, screening = value_and_screen(live, Settings.parse(QUICK), Progress())
    assert "stolen model" not in [flag.kind for flag in screening.flags]


@pytest.mark.parametrize("attack", ["flip-labels", "overstate-rows"])
def test_an_attack_on_a_sites_own_rows_does_what_it_does_to_pooled_ones(attack):
    files = write_files()
    pooled = flce.attack(flce.load_table(files, target="y", weighting="rows"), attack, attackers="east")
    live = flce.estimate(meet(files, {"east": {"attack": SiteAttack(attack)}}), **QUICK)
    assert live.contributions == pytest.approx(flce.estimate(pooled, **QUICK).contributions, abs=1e-5)


def test_a_server_cannot_make_a_remote_site_attack():
    with pytest.raises(flce.InputError, match="--attack does not apply"):
        meet(write_files(), attack="swap-model")


@pytest.mark.parametrize(
    ("attack", "kind"),
    [
        ("scale-update", "outsized update"),
        ("echo-update", "echoed update"),
        ("overstate-rows", "overstated rows"),
    ],
)
def test_the_flags_on_updates_reach_live_clients(attack, kind):
    """Few coalitions are trained, since a site that echoes must guess which earlier model each continues."""
    live = meet(write_files(), {"east": {"attack": SiteAttack(attack, 4)}})
    _, screening = value_and_screen(live, Settings.parse(QUICK | {"method": "individual"}), Progress())
    assert [(flag.client, flag.kind) for flag in screening.flags] == [("east", kind)]


def test_a_table_entered_twice_in_another_order_is_flagged_from_its_summary():
    files, (held,) = write_files(), write_files(sizes={"held": 40}, seed=1)
    for seed, path in enumerate([*files, held]):
        table = pd.read_csv(path)
        table.assign(pulse=np.random.default_rng(seed).normal(70, 9, len(table))).to_csv(path, index=False)
    pd.read_csv(files[0]).sample(frac=1, random_state=0).to_csv(alias := Path("alias.csv"), index=False)
    flags = examine(meet([*files, alias], test=held), [AlikeSummaries]).flags
    assert [(flag.client, flag.kind) for flag in flags] == [
        ("alias", "shared rows"),
        ("north", "shared rows"),
    ]
    assert "In 5 columns" in flags[0].evidence and "north’s by 0.00" in flags[0].evidence


def test_samples_of_one_population_are_seldom_taken_for_one_table():
    """The columns are correlated, and 200 clients make 19,900 pairs."""
    rng, descriptions = np.random.default_rng(0), {}
    for client in range(200):
        rows = rng.normal(size=(50, 10)) + rng.normal(size=(50, 1))
        target, *columns = (
            ColumnSummary(
                name=f"x{place}",
                numbers=NumberSummary(
                    pattern=NumberPattern.of(cells),
                    missing=0,
                    moments=Moments(count=50, mean=float(cells.mean()), squares=float(50 * cells.var())),
                ),
            )
            for place, cells in enumerate(rows.T)
        )
        descriptions[str(client)] = Description.model_construct(target=target, columns=columns)
    clients = SimpleNamespace(summaries=lambda: descriptions)
    detector = AlikeSummaries(SimpleNamespace(names=[*descriptions], recording=None, clients=clients))
    assert len([*detector.judge(detector.measure())]) <= 2
