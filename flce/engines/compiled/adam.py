"""Adam (Kingma and Ba, 2015) with torch's defaults, applied to a gradient while it is still in registers.

Constant factors are moved out of the moments: with m ← β₁m + g and s² ← β₂s² + g², torch's step is
w ← w − rate · m / (s + epsilon) for a `rate` and `epsilon` that depend on the step's number alone.
"""

import math
from typing import NamedTuple

import numpy as np

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.vectors import (
    STRIP,
    Address,
    Floats,
    fma,
    load_like,
    load_strip,
    load_tile,
    sqrt,
    store,
)

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
_ROOT_BETA_2 = math.sqrt(BETA_2)

WEIGHTS, MOMENTUM, SPREAD, ANCHOR, PENDING = range(5)
PLANES = 5
"""A block in training is five blocks in a row: w, m, s, the round's first w, and earlier slices' gradient."""


class Step(NamedTuple):
    plane: int
    """Floats from one plane to the next."""
    opens: bool
    """Whether this slice is the first of its minibatch."""
    closes: bool
    """Whether it is the last, after which the weights move."""
    rate: np.float32
    epsilon: np.float32
    proximal: np.float32


@inlined
def step_constants(number: int, lr: float) -> tuple[np.float32, np.float32]:
    """Return `rate` and `epsilon` for step `number`, from 1."""
    scale = math.sqrt((1 - BETA_2) / (1 - BETA_2 ** float(number)))
    return np.float32(lr * (1 - BETA_1) / (1 - BETA_1 ** float(number)) / scale), np.float32(EPSILON / scale)


@inlined
def descend(weights: Address, gradient: Floats, step: Step) -> None:
    """Take in a slice's gradient of a vector of weights, and move them if the minibatch is complete."""
    if not step.opens:
        gradient += load_like(gradient, weights + PENDING * step.plane)
    if not step.closes:
        store(weights + PENDING * step.plane, gradient)
        return
    if step.proximal:
        drift = load_like(gradient, weights) - load_like(gradient, weights + ANCHOR * step.plane)
        gradient = fma(step.proximal, drift, gradient)
    momenta, spreads = weights + MOMENTUM * step.plane, weights + SPREAD * step.plane
    momentum = fma(BETA_1, load_like(gradient, momenta), gradient)
    store(momenta, momentum)
    spread = load_like(gradient, spreads)
    spread = sqrt(fma(spread * BETA_2, spread, gradient * gradient))
    store(spreads, spread)
    store(weights, fma(-step.rate, momentum / (spread + step.epsilon), load_like(gradient, weights)))


@routine
def descend_all(weights: Address, gradients: Address, count: int, step: Step) -> None:
    """As `descend`, for `count` floats in whole strips."""
    for i in range(0, count, STRIP):
        descend(weights + i, load_strip(gradients + i), step)


@inlined
def coast(weights: Address, step: Step) -> None:
    """Move a tile whose gradient is 0. This needs no square root, which is why s is kept and not s²."""
    momenta, spreads = weights + MOMENTUM * step.plane, weights + SPREAD * step.plane
    momentum, spread = load_tile(momenta) * BETA_1, load_tile(spreads) * _ROOT_BETA_2
    store(momenta, momentum)
    store(spreads, spread)
    store(weights, fma(-step.rate, momentum / (spread + step.epsilon), load_tile(weights)))
