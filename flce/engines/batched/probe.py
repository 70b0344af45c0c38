"""Finding the fastest mode in which a module trains correctly, by trying it on a few rows.

Nothing here is timed, so a job gets the same mode on every run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from flce.core.memory import is_out_of_memory
from flce.core.user_code import summarise
from flce.data.lazy import each
from flce.engines.batched.bare import ChannelsLast, Single, UnsupportedError, check_needs_no_trainer
from flce.engines.batched.stack import Stack
from flce.engines.local import Batch
from flce.models.flat import difference, flatten
from flce.models.frozen import FrozenChangedError, FrozenWatch
from flce.models.randomness import seeded
from flce.training.job import Job

LARGE_STEP = 2**22
"""Parameters × rows, past which a step's arithmetic outweighs the overhead that vectorising saves a CPU."""
CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass(frozen=True)
class TrainingMode:
    """How a module's models are trained: vectorised, one at a time, or under a Trainer."""

    learners: type[Single] | None
    """The class that holds the models and steps them, or None for a Lightning Trainer."""
    reason: str = ""
    """Why the models are not vectorised."""
    activation_bytes: int = 0
    """What one model keeps for its backward pass."""

    @property
    def is_vectorised(self) -> bool:
        return self.learners is not None and issubclass(self.learners, Stack)


def choose_mode(job: Job, steps: Sequence[Batch]) -> TrainingMode:
    """Try the modes on some minibatches. One is taken only if it computes what a lone model does."""
    try:
        check_needs_no_trainer(job.model)
        expected, activation_bytes = _trace(Single, job, steps, 1)
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, FrozenChangedError):
            raise
        return TrainingMode(None, _explain(error, "it does not run without one"))

    convolutional = any(isinstance(layer, CONVOLUTIONS) for layer in job.model.modules())
    if job.device.type == "cpu" and convolutional:
        learners = Single if _objection(ChannelsLast, job, steps, 1, expected) else ChannelsLast
        return TrainingMode(learners, "on a CPU that is the faster way for convolutions", activation_bytes)
    size = sum(parameter.numel() for parameter in job.model.parameters())
    if job.device.type == "cpu" and size * len(steps[0][1]) > LARGE_STEP:
        reason = "on a CPU that is the faster way for a model this large"
        return TrainingMode(Single, reason, activation_bytes)
    if job.device.type == "cpu":
        from flce.engines.batched.layers import TunedStack  # A GPU run needs no Numba.

        if not _objection(TunedStack, job, steps, 2, expected):
            return TrainingMode(TunedStack, "", activation_bytes)
    objection = _objection(Stack, job, steps, 2, expected)
    return TrainingMode(Single if objection else Stack, objection, activation_bytes)


def _objection(
    learners: type[Single], job: Job, steps: Sequence[Batch], lanes: int, expected: list[Tensor]
) -> str:
    """Return why this mode fails or differs from training one model, or "" if it does neither."""
    try:
        found, _ = _trace(learners, job, steps, lanes)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return _explain(error, "it cannot be vectorised")
    # Rounding moves a result by 1e-6 (1e-3 under a GPU's TF32), and another dropout mask by 0.1 or more.
    pairs = zip(found, expected, strict=True)
    if all(bool(((a - b).norm(dim=1) <= 0.02 * b.norm() + 1e-6).all()) for a, b in pairs):
        return ""
    return "vectorising would change its results, such as its random numbers"


def _trace(learners: type[Single], job: Job, steps: Sequence[Batch], lanes: int) -> tuple[list[Tensor], int]:
    """Return gradients, changes of buffers and outputs, each (lanes, numbers), and the bytes of activations.

    The optimiser is built but takes no step: Adam would blow the rounding of a zero gradient up to lr.
    """
    start = flatten(job.model).to(job.device).expand(lanes, -1)
    saved: list[int] = []

    def count(tensor: Tensor) -> Tensor:
        saved.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    with seeded(0, job.device), torch.enable_grad():
        models = learners(job, start)
        models.optimiser()
        watch = FrozenWatch(models.model)
        for index, batch in enumerate(steps):
            with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
                loss = models.loss(each(Tensor.clone, batch), index)
            if loss is not None:
                loss.backward()
        watch.check(models.model)
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in models.trainable]
        change = difference(models.flat(), start)
        models.model.eval()
        with torch.no_grad():
            outputs = models.outputs(each(Tensor.clone, steps[0][0]))
    gradient = torch.cat([part.reshape(lanes, -1) for part in gradients], dim=1)
    return [gradient, change, outputs.flatten(1)], sum(saved) // len(steps)


def _explain(error: Exception, failure: str) -> str:
    return str(error) if isinstance(error, UnsupportedError) else f"{failure} ({summarise(error)[:160]})"
