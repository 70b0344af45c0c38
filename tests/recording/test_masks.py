"""Secure aggregation is refused, and what merely resembles it is not."""

import itertools

import numpy as np
import pytest

import flce
from flce.core.errors import InputError
from flce.recording import Recorder, open_recording

SIZE = 60
WEIGHTS = np.array([10.0, 20.0, 40.0])
SHARES = WEIGHTS[:, None] / WEIGHTS.sum()


def record(*, mask=None, alter=None, disagreement=0.0, rounds=4, plain_mean=False):
    """Clients step towards their own optimum. `alter` changes their updates, and `mask` what is recorded."""
    rng = np.random.default_rng(0)
    model = rng.normal(size=SIZE)
    optima = rng.normal(size=(3, SIZE))
    optima = rng.normal(size=SIZE) + disagreement * (optima - (SHARES * optima).sum(axis=0))
    recorder = Recorder("run", [model], strategy="fedavg")
    for _ in range(rounds):
        updates = 0.1 * (optima - model) + 0.01 * rng.normal(size=(3, SIZE))
        models = model + (alter(updates, rng) if alter else updates)
        model = models.mean(axis=0) if plain_mean else (SHARES * models).sum(axis=0)
        sent = mask(models, rng) if mask else models
        recorder.add_round({n: ([m], w) for n, m, w in zip("abc", sent, WEIGHTS, strict=True)}, [model])
    return open_recording("run", evaluate=lambda arrays: -np.square(arrays["0"] - optima[0]).sum())


def pairwise(rng, scale):
    masks = np.zeros((3, SIZE))
    for i, j in itertools.combinations(range(3), 2):
        masks[[i, j]] += np.outer([scale, -scale], rng.normal(size=SIZE))
    return masks


def weighted(scale):
    return lambda models, rng: models + pairwise(rng, scale) / SHARES


MASKED = {
    "weighted": {"mask": weighted(1)},
    "smaller than the model": {"mask": weighted(0.15)},
    "one round": {"mask": weighted(100), "rounds": 1},
    "reused": {"mask": lambda models, _: weighted(100)(models, np.random.default_rng(1))},
    "unweighted": {"mask": lambda models, rng: models + pairwise(rng, 1), "plain_mean": True},
    "modular": {"mask": lambda models, rng: (models + pairwise(rng, 1e4)) % 20},
    "quantised": {"mask": lambda models, rng: (2**10 * models + pairwise(rng, 2**40)).round() % 2**32},
    "aggregate only": {"mask": lambda models, _: [(SHARES * models).sum(axis=0)] * 3},
}


def attack(update):
    return lambda updates, rng: np.vstack([update(updates, rng), updates[1:]])


def undo(share):
    return attack(lambda updates, _: -share * (SHARES * updates)[1:].sum(axis=0) / SHARES[0])


UNMASKED = {
    "plain": {},
    "private": {"alter": lambda updates, rng: updates + rng.normal(size=updates.shape)},
    "very private": {"alter": lambda updates, rng: updates + 100 * rng.normal(size=updates.shape)},
    "disagreeing": {"disagreement": 10},
    "opposed": {"alter": lambda updates, _: updates * [[1], [1], [-0.75]]},
    "noisy attacker": {"alter": attack(lambda _, rng: 1e4 * rng.normal(size=SIZE))},
    "undoing attacker": {"alter": undo(1)},
    "half-undoing attacker": {"alter": lambda u, rng: undo(0.9)(0.1 * rng.normal(size=u.shape), rng)},
}


@pytest.mark.parametrize("kind", MASKED)
def test_masked_updates_are_refused_by_every_method(kind):
    history = record(**MASKED[kind])
    methods = [{"method": method} for method in ("multi-round", "one-round", "gtg-shapley")]
    for settings in [*methods, {"utility": "cosine-gradient"}]:
        with pytest.raises(InputError, match="secure aggregation"):
            flce.estimate(history, **settings)


@pytest.mark.parametrize("kind", UNMASKED)
def test_noise_disagreement_and_attacks_are_not_taken_for_masks(kind, caplog):
    assert list(flce.estimate(record(**UNMASKED[kind], rounds=30)).contributions) == ["a", "b", "c"]
    assert "secure aggregation" not in caplog.text.lower()


def test_an_attacker_that_holds_the_model_at_zero_is_not_taken_for_a_mask():
    rng = np.random.default_rng(0)
    recorder = Recorder("run", [np.zeros(SIZE)], strategy="fedavg")
    for _ in range(3):
        a, b, rounding = rng.normal(size=(3, SIZE))
        recorder.add_round({"a": ([a], 1), "b": ([b], 1), "attacker": ([-a - b], 1)}, [1e-8 * rounding])
    assert len(list(open_recording("run"))) == 3


def test_the_rounds_before_masking_began_can_be_valued():
    rounds = itertools.count(1)
    history = record(mask=lambda models, rng: weighted(next(rounds) > 2)(models, rng))
    with pytest.raises(InputError, match=r"from round 3.*--rounds 2"):
        flce.estimate(history)
    assert len(list(open_recording("run", rounds=2))) == 2


def test_what_could_be_either_masks_or_disagreement_gets_a_warning(caplog):
    list(record(mask=weighted(1), rounds=1))
    assert "Either the clients disagree sharply, or secure aggregation" in caplog.text
