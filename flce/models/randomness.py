"""Seeded randomness inside a model, which leaves the caller's generators as they were."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, from which dropout and users' code draw."""
    gpus = [device.index] if device and device.type == "cuda" else []
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    # After a call of seed_everything, every Trainer would seed again from this variable.
    lightning_seed = os.environ.pop("PL_GLOBAL_SEED", None)
    with torch.random.fork_rng(devices=gpus):
        try:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            yield
        finally:
            if lightning_seed is not None:
                os.environ["PL_GLOBAL_SEED"] = lightning_seed
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
