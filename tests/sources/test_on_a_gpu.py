"""Every pair of source and feature that is served, on a pretend GPU and under the default device."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from flce.core.features import FEATURES, OFFERS, refusal
from flce.evaluators.federated import pooled_evaluator
from flce.live.site.simulated_attacks import SiteAttack
from flce.training.execution import Execution
from flce.training.settings import Training
from tests.engines.jobs import MEMBERS, job_for, starts
from tests.live.sites import InProcess, make_site
from tests.sources import pairs

WITHOUT_TORCH = ("scikit-learn", "table")
"""These sources never choose a device, so one feature shows that they leave the card alone."""
PAIRS = [
    pytest.param(kind, feature, marks=[pytest.mark.slow] * (feature == "tuning"))
    for kind in OFFERS
    for feature in (["retraining"] if kind in WITHOUT_TORCH else FEATURES)
    if not refusal(kind, feature) and feature != "cluster"
]


def live(options, monkeypatch):
    """The sites run in this process, which alone has the card. So an attacker is told here."""
    attack = (
        SiteAttack(options.split()[1], 1.0 if "ratio" in options else None) if "--attack" in options else None
    )
    sites = [
        make_site(f"{name}.csv", attack if name == "south" else None, allow_model=[pairs.IN_ROUNDS])
        for name in pairs.SITES
    ]
    for site in sites:
        site._execution = Execution(threads=1)
    monkeypatch.setattr("flce.live.connect.serve_sites", lambda _: InProcess(sites))
    return pairs.on_files([], "" if attack else options, more="--live flower")


def vertical(options):
    """The pairs' own vertical federation has a scikit-learn model, which no GPU serves."""
    options = options.replace("north,east", "left,right")
    return pairs.on_files(pairs.COLUMNS, options, more="--vertical --key key")


def runs_a_torch_model(kind, feature):
    if kind in WITHOUT_TORCH or feature in ("scikit-learn models", "column utilities"):
        return False
    return (kind, feature) != ("recording", "update utilities")


@pytest.mark.parametrize(("kind", "feature"), PAIRS)
def test_a_source_and_a_feature_keep_their_tensors_on_one_device(kind, feature, card, monkeypatch):
    pairs.write_rows()
    value = pairs.VALUE | {"live": lambda options: live(options, monkeypatch), "vertical": vertical}
    found = value[kind](pairs.OPTIONS[feature])
    assert isinstance(found, dict), found
    assert all(map(math.isfinite, found["contributions"].values())) and any(found["contributions"].values())
    assert not card.was_given_up
    assert (card.products > 1) == runs_a_torch_model(kind, feature)  # The card's trial is one product.


def test_a_clusters_worker_trains_on_its_card_and_answers_from_its_host(card, monkeypatch):
    worker = pytest.importorskip("flce.evaluators.cluster.worker")
    job, training = job_for(), Training(rounds=1, batch_size=16)
    monkeypatch.setattr(worker.distributed, "get_worker", lambda: SimpleNamespace(address="worker"))
    monkeypatch.setattr(worker, "shared_data", lambda _: job.federation)
    monkeypatch.setattr(worker, "_evaluators", {})
    order = worker.Order("job", "data", training, Execution(threads=1), {})
    local = pooled_evaluator(job.federation, training, Execution(threads=1, device="cpu"))
    np.testing.assert_allclose(worker.train_chunk(order, MEMBERS)[0], local.train(MEMBERS), atol=1e-4)
    found = worker.ask_engine(order, "predict", starts(job).numpy(), job.test.digest)
    np.testing.assert_allclose(found, local.client_group.engine.predict(starts(job), job.test), atol=1e-5)
    assert card.products > 1 and not card.was_given_up
