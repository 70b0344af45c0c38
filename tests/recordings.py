"""A small federation that trains with NumPy alone, as another framework would."""

import numpy as np
from torch import nn

from flce.recording import Recorder

TRUTH = np.array([2.0, -1.0, 0.5])


def draw(rows, seed, flipped=False):
    features = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    return features, ((features @ TRUTH > 0) != flipped).astype(np.int64)


DATA = {"a": draw(60, 1), "b": draw(40, 2), "liar": draw(20, 3, flipped=True)}
TEST = draw(200, 4)


def linear():
    return nn.Linear(3, 1)


def initial():
    return {"weight": np.array([[-0.1, 0.0, 0.2]], np.float32), "bias": np.array([0.1], np.float32)}


def local_model(model, features, targets):
    """Take one step of logistic regression."""
    error = 1 / (1 + np.exp(-(features @ model["weight"][0] + model["bias"]))) - targets
    gradient = {"weight": error[None] @ features / len(error), "bias": error.mean(keepdims=True)}
    return {name: (model[name] - 0.5 * gradient[name]).astype(np.float32) for name in model}


def accuracy(model):
    return float(np.mean((TEST[0] @ model["weight"][0] + model["bias"] > 0) == TEST[1]))


def play(model, names=tuple(DATA)):
    """Return the replies of a FedAvg round, and its result."""
    replies = {name: (local_model(model, *DATA[name]), len(DATA[name][1])) for name in names}
    if not replies:
        return replies, model
    models, weights = zip(*replies.values(), strict=True)
    return replies, {key: np.average([m[key] for m in models], axis=0, weights=weights) for key in model}


def write_recording(directory, schedule=(tuple(DATA),) * 3, model=None, **options):
    """Record a round for each group of names, and return the final model."""
    model = model or initial()
    recorder = Recorder(directory, model, **{"strategy": "fedavg", "test": TEST, **options})
    for names in schedule:
        replies, model = play(model, names)
        recorder.add_round(replies, model)
    return model
