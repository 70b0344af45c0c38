"""Networks as users write them. This file imports nothing of flce, so an earlier release can train them."""

import torch
from torch import Tensor, nn


def stack(n_features: int, n_outputs: int) -> nn.Module:
    layers = nn.Linear(n_features, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, n_outputs)
    return nn.Sequential(*layers)


class Residual(nn.Module):
    """Two residual blocks, each of a LayerNorm and two linear layers with a GELU between them."""

    def __init__(self, n_features: int, n_outputs: int, width: int = 64) -> None:
        super().__init__()
        self.first = nn.Linear(n_features, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_outputs))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)


class Transformer(nn.Module):
    """Each feature is a token, for two of torch's own encoder layers. The dropout is their default."""

    def __init__(self, n_features: int, n_outputs: int, width: int = 32, dropout: float = 0.1) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randn(n_features, width))
        self.places = nn.Parameter(torch.randn(n_features, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False)
        self.last = nn.Linear(width, n_outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.encoder(features[..., None] * self.scales + self.places).mean(dim=1))
