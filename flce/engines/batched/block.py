"""One Adam step of many MLPs, with the backward pass written out.

All lanes of a tile see the same minibatch, so their first layers are one product and so is its gradient.
With t tiles, k lanes, h hidden units, o outputs, and b rows of d features and a 1 for the bias:

    hidden  = relu(W₁ Xᵀ)          (t, k·h, d + 1) @ (t, d + 1, b)
    error   = ∂loss/∂(W₂ hidden + b₂)                  (t·k, o, b)
    ∂W₂     = error hiddenᵀ
    ∂W₁     = (W₂ᵀ error ⊙ [hidden > 0]) X
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from flce.engines.batched.device import Launcher, upload
from flce.engines.batched.schedule import Schedule
from flce.training.job import Job


class Block:
    """Room for some tiles of equal width. It never moves, so that CUDA graphs can point into it."""

    def __init__(self, job: Job, schedule: Schedule, n_tiles: int, width: int) -> None:
        self.n_tiles, self.width = n_tiles, width
        self._job, self._schedule = job, schedule
        hidden, outputs = job.training.hidden, job.schema.n_outputs
        shapes = [(hidden, schedule.features.shape[1]), (outputs, hidden), (outputs, 1)]

        def layers() -> list[Tensor]:
            return [torch.empty(n_tiles * width, *shape, device=job.device) for shape in shapes]

        self._weights, self._gradients, self._means, self._squares = layers(), layers(), layers(), layers()
        self._anchors = layers() if job.strategy.proximal else []
        self._hidden, self._backward = torch.empty(
            2, n_tiles * width, hidden, schedule.batch_size, device=job.device
        )
        self._cursors = torch.zeros(n_tiles, dtype=torch.int64, device=job.device)
        self._clock = torch.zeros((), device=job.device)
        self._launcher = Launcher(job.device)

    def train(self, starts: Tensor, clients: Sequence[int]) -> Tensor:
        """Return the updates of flat models (tiles, width, params). Clients with more steps come first."""
        lanes = len(clients) * self.width
        first, second, bias = (layer[:lanes] for layer in self._weights)
        pieces = [first[..., :-1], first[..., -1], second, bias]
        values = starts.flatten(0, 1).split([piece[0].numel() for piece in pieces], dim=1)
        for piece, value in zip(pieces, values, strict=True):
            piece.copy_(value.view(piece.shape))
        for anchor, weight in zip(self._anchors, self._weights, strict=False):
            anchor.copy_(weight)
        for state in (*self._means, *self._squares, self._clock):
            state.zero_()
        self._cursors[: len(clients)] = upload(self._schedule.first_steps[clients], starts.device)

        done = 0
        for active in range(len(clients), 0, -1):  # The tiles still at work are always a prefix.
            if times := int(self._schedule.n_steps[clients[active - 1]]) - done:
                self._launcher.repeat(active, self._stepper(active), times)
                done += times
        return torch.cat([piece.flatten(1) for piece in pieces], dim=1).view_as(starts).sub_(starts)

    def _stepper(self, active: int) -> Callable[[], None]:
        """Return the step of the leading tiles. Views are made here, once: each costs a microsecond."""
        job, schedule, lanes = self._job, self._schedule, active * self.width
        weights, gradients, means, squares, anchors = (
            [layer[:lanes] for layer in layers]
            for layers in (self._weights, self._gradients, self._means, self._squares, self._anchors)
        )
        (first, second, bias), (d_first, d_second, d_bias) = weights, gradients
        hidden, backward, cursors = self._hidden[:lanes], self._backward[:lanes], self._cursors[:active]
        first, d_first, tile_hidden, tile_backward = (
            tensor.view(active, -1, tensor.shape[2]) for tensor in (first, d_first, hidden, backward)
        )
        # With one output the product is an outer one, for which a matrix kernel is the slower.
        spread = torch.mul if job.schema.n_outputs == 1 else torch.bmm
        lr, proximal = job.training.lr, job.strategy.proximal

        def step() -> None:
            features, targets, shares = schedule.minibatches(cursors)
            torch.bmm(first, features.mT, out=tile_hidden).relu_()
            outputs = torch.baddbmm(bias, second, hidden).unflatten(0, (active, -1))
            error = self._error(outputs, targets).mul_(shares).flatten(0, 1)
            torch.sum(error, dim=2, keepdim=True, out=d_bias)
            torch.bmm(error, hidden.mT, out=d_second)
            spread(second.mT, error, out=backward)
            torch.ops.aten.threshold_backward.grad_input(backward, hidden, 0, grad_input=backward)
            torch.bmm(tile_backward, features, out=d_first)
            for anchor, weight, gradient in zip(anchors, weights, gradients, strict=False):
                gradient.add_(weight - anchor, alpha=proximal)
            cursors.add_(1)
            # This is the kernel behind Adam(fused=True), whose wrapper costs more than a small step.
            torch._fused_adam_(
                weights, gradients, means, squares, [], [self._clock.add_(1)] * 3, lr=lr,
                beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip

        return step

    def _error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the slope of each row's loss in its outputs (tiles, lanes, outputs, rows)."""
        task = self._job.schema.task
        if task == "binary":
            return outputs.sigmoid_().sub_(targets)
        if task == "multiclass":
            classes = torch.arange(outputs.shape[2], device=outputs.device)[:, None]
            return outputs.softmax(dim=2).sub_((targets == classes).float())
        return outputs.sub_(targets).mul_(2)
