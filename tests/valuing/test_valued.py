"""Strategies, selection and noise on the real engines, through to contributions."""

from dataclasses import replace

import numpy as np
import pytest

import flce
from flce.models.flat import unflatten
from flce.settings import Settings
from flce.valuing.runner import MethodRunner
from tests.engines.modules import with_batch_norm
from tests.federations import make_federation

FEDERATION = make_federation(sizes=(40, 26, 10))
SMALL = {
    "rounds": 3,
    "hidden": 4,
    "batch_size": 8,
    "utility": "log-loss",
    "cache": False,
    "threads": 1,
    "device": "cpu",
}
SETTINGS = [
    {"strategy": "fedprox", "strategy_options": {"mu": 1, "stragglers": 0.5}},
    {"strategy": "fedrandom", "strategy_options": {"pool": "krum,fedmedian,fedyogi"}, "seed": 1},
    {"client_fraction": 0.67, "selection": "cluster", "clip_norm": 0.1, "noise_multiplier": 0.2},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("method", ["shapley", "multi-round"])
def test_contributions_follow_the_data_on_every_engine(method, settings):
    def values(federation, **more):
        return list(flce.estimate(federation, method=method, **SMALL, **more).contributions.values())

    renamed = replace(FEDERATION, clients=dict(zip("xzy", [*FEDERATION.clients.values()][::-1], strict=True)))
    expected = values(FEDERATION, engine="batched", **settings)
    np.testing.assert_allclose(values(renamed, engine="compiled", **settings)[::-1], expected, atol=1e-5)
    plain = values(FEDERATION, engine="batched", seed=settings.get("seed", 0))
    assert not np.allclose(plain, expected, atol=1e-4)


def test_batch_norm_under_fedadam_gets_the_clients_mean_variance_and_a_whole_count():
    settings = Settings(**SMALL, model=with_batch_norm, strategy="fedadam", strategy_options={"server_lr": 5})
    model = with_batch_norm(4, 1)
    first = next(iter(MethodRunner(FEDERATION, settings).source.history()))
    local, merged = unflatten(model, first.start + first.updates), unflatten(model, first.end)
    np.testing.assert_allclose(
        merged["1.running_var"], first.weights @ local["1.running_var"].numpy(), rtol=1e-5
    )
    assert merged["1.num_batches_tracked"].item() == round(
        first.weights @ local["1.num_batches_tracked"].numpy()
    )
