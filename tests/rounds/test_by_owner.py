"""The owners' view of a training can do all that the training's own history can."""

import numpy as np
import pytest
import torch
from scipy.stats import kendalltau

from flce.core.owners import Owners
from flce.estimators.rounds import Rounds
from flce.rounds.by_owner import by_owner
from tests.federations import make_federation
from tests.histories import trained_history

FEDERATION = make_federation("regression")


@pytest.fixture(scope="module")
def history():
    return trained_history(FEDERATION, rounds=1)


@pytest.fixture
def owned(history):
    return by_owner(history, Owners({"pair": ["c1", "c2"]}, history.clients))


def test_an_owner_sends_the_weighted_mean_of_its_names_updates(history, owned):
    (by_name,), (joined,) = history, owned
    assert owned.clients == ("c0", "pair")
    assert joined.weights == pytest.approx([40 / 75, 35 / 75])
    torch.testing.assert_close(joined.updates[1], (25 * by_name.updates[1] + 10 * by_name.updates[2]) / 35)


def test_a_regressions_concordance_is_known_by_owner_too(history, owned):
    model = history.initial()[None]
    predictions = history.client_group.engine.predict(model, FEDERATION.test)[0, :, 0]
    expected = (1 + kendalltau(predictions, FEDERATION.test.targets).statistic) / 2
    assert owned.scorer.concordance(model) == pytest.approx([expected])


def test_a_model_is_scored_on_all_of_an_owners_rows(history, owned):
    model, pair = history.initial(), [FEDERATION.clients[name] for name in ("c1", "c2")]
    errors = [
        history.client_group.engine.predict(model[None], rows)[0, :, 0].numpy() - rows.targets
        for rows in pair
    ]
    r2 = 1 - np.mean(np.concatenate(errors) ** 2) / np.concatenate([rows.targets for rows in pair]).var()
    assert Rounds(owned, 0, None).score_on_client(model, 1) == pytest.approx(r2, abs=1e-5)
