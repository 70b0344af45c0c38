"""Permuted models: copies of a model with their hidden units in another order, which test remote clients.

Such a copy computes the same function as the model. So an honest client gives both the same scores, and
trains both in the same way. One that treats models by which coalition they seem to belong to does not.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.data.lazy import first_array
from flce.engines.reference import predict_rows
from flce.federated.coordinator import Coordinator
from flce.models.flat import flatten, state_tensors
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet
from flce.training.job import Job

FEWEST_UNITS = 4
"""A narrower layer has too few orders."""


class PermutedAnswers(NamedTuple):
    """Each array has a row per member of the client group. What was not measured is NaN."""

    erased: np.ndarray
    """(clients, rounds): the share of the difference between the two models that the updates erase."""
    alignment: np.ndarray
    """(clients, rounds): the cosine between that difference and what sets the two updates apart."""
    model_scores: np.ndarray
    """(clients, 2 × metrics): what the client reported about the final model. See `SiteTestSet.claims`."""
    permuted_scores: np.ndarray
    """(clients, 2 × metrics): the same about a permuted copy of it."""


def permutations(job: Job, count: int, rng: np.random.Generator) -> list[Tensor]:
    """Return `count` orders for which `params[:, order]` computes the same. There may be none.

    Each two weight tensors in a row are tried as the way in and out of a layer, until the outputs agree.
    """
    if not job.schema.is_plain or first_array(job.schema.example).dtype.kind != "f":
        return []  # The outputs are compared on rows of random numbers.
    tensors = state_tensors(job.model)
    initial = flatten(job.model)
    places = torch.arange(len(initial)).split([tensor.numel() for tensor in tensors.values()])
    positions = {name: p.view(t.shape) for (name, t), p in zip(tensors.items(), places, strict=True)}
    weights = [name for name, tensor in tensors.items() if tensor.ndim > 1 and tensor.requires_grad]
    # Initial weights can hide a difference, as those of a normalisation do, which are all alike.
    model = initial.clone()
    model[: job.n_trainable] += 0.1 * torch.from_numpy(rng.standard_normal(job.n_trainable, np.float32))
    rows = Samples(rng.standard_normal((8, *job.schema.input_shape), np.float32), np.zeros(8, np.float32))
    outputs = predict_rows(job, model, rows)
    for into, out_of in pairwise(weights):
        width = len(tensors[into])
        if width >= FEWEST_UNITS and tensors[out_of][0].numel() % width == 0:
            layer = _layer(job, into, out_of)
            orders = [_reordered(positions, layer, out_of, _swaps(width, rng)) for _ in range(count)]
            if torch.allclose(predict_rows(job, model[orders[0]], rows), outputs, rtol=1e-3, atol=1e-4):
                return orders
    return []


def send_permuted_models(
    coordinator: Coordinator, test_set: TestSet | None, together: Callable[..., list[Any]]
) -> PermutedAnswers | None:
    """Send a permuted copy of the grand coalition's model along in each round, and another to be scored.

    `together` runs independent tasks. Return None if the model cannot be permuted.
    """
    client_group, job = coordinator.client_group, coordinator.job
    # The clients do not know each other's digests, and so cannot foresee the orders.
    rng = np.random.default_rng(
        [job.training.seed, *(int(member.digest, 16) for member in client_group.members)]
    )
    if not (orders := permutations(job, 2, rng)):
        return None
    trained, scored = orders
    grand = np.ones((1, len(client_group.members)), dtype=bool)
    erased, alignment = np.full((2, len(client_group.members), job.training.rounds), np.nan)
    # In the first round all coalitions have the same model, so there is nothing to steal.
    params, state = coordinator.play(*coordinator.start(1), grand, 1)
    for number in range(2, job.training.rounds + 1):
        permuted = params[:, trained]
        played, permuted_updates = together(
            [
                lambda: coordinator.play_in_full(params, state, grand, number),  # noqa: B023
                lambda: client_group.updates(permuted, grand, number)[0],  # noqa: B023
            ]
        )
        gap = (permuted - params)[0, : job.n_trainable]
        surplus = (permuted_updates - played.updates[0][:, trained])[:, : job.n_trainable]
        present = played.weights[0] > 0
        erased[present, number - 1] = (-surplus @ gap / (gap @ gap)).numpy()[present]
        alignment[present, number - 1] = torch.cosine_similarity(-surplus, gap[None]).numpy()[present]
        params, state = played.params, played.state
    reports = {}
    if isinstance(test_set, SiteTestSet):  # With the test rows at the server, clients score nothing.
        pair = torch.cat([params, params[:, scored]])
        reports = test_set.claims(client_group.reports(pair, test_set.form(in_detail=True)))
    unmeasured = np.full((2, 2 * len(job.metrics)), np.nan)
    scores = np.stack([reports.get(name, unmeasured) for name in client_group.names], axis=1)
    return PermutedAnswers(erased, alignment, *scores)


def _swaps(width: int, rng: np.random.Generator) -> Tensor:
    """Return an order in which units swap places in random pairs. Applied twice, it changes nothing."""
    pairs, order = rng.permutation(width)[: width // 2 * 2].reshape(2, -1), np.arange(width)
    order[pairs] = pairs[::-1]
    return torch.from_numpy(order)


def _layer(job: Job, into: str, out_of: str) -> list[str]:
    """Name the tensors with an entry for each unit: the weights into them, biases and normalisations."""
    names = list(job.model.state_dict())
    between = names[names.index(into) : names.index(out_of)]
    tensors = state_tensors(job.model)
    own = [name for name in between if name in tensors and tensors[name].shape[:1] == tensors[into].shape[:1]]
    # Frozen weights never travel, so they cannot be moved.
    return [n for n in own if tensors[n].requires_grad or not isinstance(tensors[n], torch.nn.Parameter)]


def _reordered(positions: dict[str, Tensor], layer: list[str], out_of: str, units: Tensor) -> Tensor:
    moved = {name: positions[name][units] for name in layer}
    moved[out_of] = positions[out_of].view(len(positions[out_of]), len(units), -1)[:, units]
    return torch.cat([moved.get(name, place).flatten() for name, place in positions.items()])
