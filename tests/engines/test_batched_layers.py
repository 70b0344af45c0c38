"""The CPU's rules for layers across lanes, against torch's own layers on one model at a time."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import vmap
from torch.nn import functional

from benchmarks.networks import Residual, Transformer
from flce.engines.batched import layers
from flce.engines.batched.layers import TunedStack
from flce.engines.batched.stack import Stack
from flce.models.randomness import seeded
from flce.training.threads import torch_threads
from tests.engines import modules
from tests.engines.jobs import assert_agrees_with_reference, job_for
from tests.federations import make_federation

LANES = 3
PAIR = np.array([[False, True, False]] * 2)
"""Two coalitions of one client, since a lone model is not vectorised."""
BLIND = torch.tensor([[True, False, True], [False, False, False], [True, True, True]])
HEADS = [(2, 2, 3, 4)] * 3


def attention(**options):
    return lambda *tensors: functional.scaled_dot_product_attention(*tensors, **options)


def layer_norm(rows, weight, bias):
    return functional.layer_norm(rows + 20, weight.shape, weight, bias, eps=0.1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (functional.linear, [(7, 32), (16, 32), (16,)]),
        (functional.linear, [(2, 5, 112), (112, 112)]),
        (functional.linear, [(1, 5), (48, 5), (48,)]),
        (functional.linear, [(3,), (16, 3), (16,)]),
        (functional.linear, [(6, 16), (3, 16), (3,)]),
        (functional.linear, [(6, 16), (16, 16), (1,)]),
        (lambda rows, weight: functional.linear(rows.T, weight.T).relu_(), [(16, 5), (16, 32)]),
        (
            lambda *weights: functional.linear(torch.arange(96.0).view(6, 16) / 96, *weights),
            [(32, 16), (32,)],
        ),
        (layer_norm, [(2, 5, 48), (48,), (48,)]),
        (layer_norm, [(5, 6), (6,), (6,)]),
        (layer_norm, [(5, 2, 16), (2, 16), (2, 16)]),
        (lambda rows: functional.gelu(4 * rows.T), [(8, 6)]),
        (lambda rows: functional.gelu(rows, approximate="tanh"), [(8, 6)]),
        (lambda rows: functional.dropout(rows.transpose(0, 1), 0.4), [(4, 5, 6)]),
        (lambda rows: rows.softmax(-1) + functional.softmax(rows, dim=0), [(4, 5, 6)]),
        (attention(dropout_p=0.3), HEADS),
        (attention(is_causal=True, scale=0.7), [(2, 2, 3, 4), (2, 2, 20, 4), (2, 2, 20, 4)]),
        (attention(attn_mask=BLIND), HEADS),
        (attention(), [*HEADS, (3, 3)]),
    ],
)
def test_a_rule_gives_each_lane_the_outputs_and_gradients_of_a_lone_model(layer, shapes, threads):
    def with_rules(*tensors):
        with layers._LaneLayers():
            return layer(*tensors)

    def alone(*tensors):
        with seeded(1):
            return layer(*tensors)

    with seeded(0), torch_threads(threads):
        given = [torch.randn(LANES, *shape, requires_grad=True) for shape in shapes]
        expected = torch.stack([alone(*lane) for lane in zip(*given, strict=True)])
        with seeded(1):
            found = vmap(with_rules, randomness="same")(*given)
        slopes = torch.randn(expected.shape)
        results = [(each, *torch.autograd.grad(each, given, slopes)) for each in (found, expected)]
    torch.testing.assert_close(*results, atol=5e-5, rtol=1e-4)


class Descends(modules.Lit):
    """Under Adam, the rounding of a gradient that is zero, as that of the keys' bias is, would be a step."""

    def __init__(self, n_features, network):
        super().__init__(n_features)
        self.layers = network(n_features, 1, width=16)


@pytest.mark.parametrize("network", [Residual, Transformer])
def test_the_benchmarks_networks_train_as_under_a_trainer(network):
    job = job_for(model=Descends, model_options={"network": network})
    assert assert_agrees_with_reference(job, PAIR).path.mode.learners is TunedStack


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_treats_padding_that_the_probe_never_saw_as_a_lone_model_does():
    class Padded(Transformer):
        def __init__(self, *sizes, width):
            super().__init__(*sizes, width)
            self.encoder = nn.TransformerEncoder(self.encoder.layers[0], 1)

        def forward(self, features):
            tokens = features[..., None] * self.scales + self.places
            return self.last(self.encoder(tokens, src_key_padding_mask=features == 0).mean(dim=1))

    federation = make_federation()
    federation.test.features[::2, -1] = 0
    job = job_for(federation, model=Descends, model_options={"network": Padded})
    engine = assert_agrees_with_reference(job, PAIR)
    assert engine.path.mode.learners is TunedStack


def test_a_torch_that_lacks_a_private_name_still_vectorises(monkeypatch):
    monkeypatch.setattr(layers, "_functorch", None)
    assert assert_agrees_with_reference(job_for(model=modules.Awkward), PAIR).path.mode.learners is Stack
