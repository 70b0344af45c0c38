"""Every pair of source and feature that is served, on a pretend GPU and under the default device."""

import math
import re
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

TOGETHER = [
    ("retraining", "owners", "folds", "groups", "slices", "site tests"),
    ("round methods", "repeats", "latest", "update attacks"),
    ("attacks", "more data", "applicants"),
]
"""Features that share a command, since most of a small command's time is fixed."""
COMMANDS = TOGETHER + [(name,) for name in FEATURES if not any(name in group for group in TOGETHER)]
WITHOUT_TORCH = ("scikit-learn", "stepwise", "live stepwise", "summaries", "table")
"""These sources never choose a device, so one command shows that they leave the card alone."""
CASES = [
    pytest.param(
        kind, served, id=f"{kind}: {', '.join(served)}", marks=[pytest.mark.slow] * ("tuning" in served)
    )
    for kind in OFFERS
    for group in (COMMANDS[:1] if kind in WITHOUT_TORCH else COMMANDS)
    if (served := [name for name in group if not refusal(kind, name) and name != "cluster"])
]


def live(options, monkeypatch):
    """The sites run in this process, which alone has the card. So an attacker is told here."""
    named = re.search(r"--attack (\S+) --attacker south( --attack-ratio 1)?", options)
    attack = named and SiteAttack(named[1], 1.0 if named[2] else None)
    sites = [
        make_site(f"{name}.csv", attack if name == "south" else None, allow_model=[pairs.IN_ROUNDS])
        for name in pairs.SITES
    ]
    for site in sites:
        site._execution = Execution(threads=1)
    monkeypatch.setattr("flce.live.connect.serve_sites", lambda _: InProcess(sites))
    return pairs.on_files([], options.replace(named[0], "") if named else options, more="--live flower")


def vertical(options):
    """The pairs' own vertical federation has a scikit-learn model, which no GPU serves."""
    options = options.replace("north,east", "left,right").replace("east", "right")
    return pairs.on_files(pairs.COLUMNS, options, more="--vertical --key key")


def runs_a_torch_model(kind, feature):
    if kind in WITHOUT_TORCH or feature in ("scikit-learn models", "stepwise models", "column utilities"):
        return False
    return (kind, feature) != ("recording", "update utilities")


@pytest.mark.parametrize(("kind", "features"), CASES)
def test_a_source_and_its_features_keep_their_tensors_on_one_device(kind, features, card, monkeypatch):
    pairs.write_rows()
    value = pairs.VALUE | {"live": lambda options: live(options, monkeypatch), "vertical": vertical}
    found = value[kind](" ".join(pairs.OPTIONS[name] for name in features))
    assert isinstance(found, dict), found
    assert all(map(math.isfinite, found["contributions"].values())) and any(found["contributions"].values())
    assert not card.was_given_up
    assert (card.products > 1) == runs_a_torch_model(kind, features[0])  # The card's trial is one product.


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
