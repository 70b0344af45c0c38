"""Reading what a user's `forward` returns as the logits or predictions that flce scores."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.core.tasks import DENSE_TASKS
from flce.core.user_code import blame
from flce.data.lazy import each
from flce.data.schema import EXAMPLE_ROWS, Schema
from flce.models.feeding import FEED, Feed, describe_inputs, feed_of, possible_feeds
from flce.models.frozen import copy_model
from flce.models.randomness import seeded

TEST_ROWS = 1024
"""Test rows in one call of a model."""
WIDTH_ADVICE = (
    "Encoding can change a table's width, so let the model's factory take n_features or input_shape."
)
RESHAPES = ("View", "UnsafeView", "Squeeze", "Unsqueeze", "Reshape", "Select", "Slice", "Clone", "Clamp")


@dataclass(frozen=True)
class OutputReader:
    """Turns outputs into (rows, outputs), with one logit in a binary task."""

    probabilities: bool = False
    """Whether the model ends in a sigmoid or a softmax, which has to be undone."""
    two_columns: bool = False
    """Whether it gives each of a binary task's classes a column."""

    def __call__(self, outputs: Tensor) -> Tensor:
        outputs = outputs.reshape(len(outputs), -1)
        if self.probabilities:
            outputs = outputs.logit(eps=1e-7) if outputs.shape[1] == 1 else outputs.clamp(min=1e-30).log()
        return outputs[:, 1:] - outputs[:, :1] if self.two_columns else outputs


@dataclass(frozen=True)
class MaskReader(OutputReader):
    """Turns outputs (rows, classes, *pixels), or one logit a pixel, into logits (rows, pixels, classes)."""

    n_pixels: int = 1

    def __call__(self, outputs: Tensor) -> Tensor:
        outputs = outputs.float().reshape(len(outputs), -1, self.n_pixels).mT
        if outputs.shape[2] > 1:
            return outputs.clamp(min=1e-30).log() if self.probabilities else outputs
        return nn.functional.pad(outputs.logit(eps=1e-7) if self.probabilities else outputs, (1, 0))


@dataclass(frozen=True)
class TokenReader(OutputReader):
    """Turns outputs (rows, tokens, classes) into logits of that shape."""

    def __call__(self, outputs: Tensor) -> Tensor:
        return outputs.float().clamp(min=1e-30).log() if self.probabilities else outputs.float()


@dataclass(frozen=True)
class LabelReader(OutputReader):
    """Turns a multi-label model's probabilities into logits (rows, labels)."""

    def __call__(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(len(outputs), -1).logit(eps=1e-7)


def find_feed(model: nn.Module, schema: Schema, advice: str = WIDTH_ADVICE) -> tuple[Feed, Tensor]:
    """Return the first way in which the model runs on some example rows, and what it returns."""
    errors = []
    if schema.form.is_dict or isinstance(schema.example, dict | tuple):
        advice = "Give the rows a field for each input that it needs. It is never given the target."
    for feed in [feed_of(model)] if FEED in vars(model) else possible_feeds(model, schema):
        remedy = f"It is given {describe_inputs(feed, schema)}. {advice}"
        try:
            with blame("The model's forward", remedy), warnings.catch_warnings():
                # Torch says this before it fails, when a model that wants a dict is tried on a tensor.
                warnings.filterwarnings("ignore", "Using a non-tuple sequence")
                outputs = feed.call(model, feed.tensors(each(np.copy, schema.example)))
        except InputError as error:
            errors.append(error.with_traceback(None))
            continue
        # A bare recurrent layer returns a tuple too, but it has read the rows as one sequence.
        if isinstance(outputs, tuple | list) and not isinstance(model, nn.RNNBase):
            place = _place_of_logits(outputs, schema)
            return replace(feed, output=place), outputs[place]
        return feed, outputs
    raise errors[0]


def _place_of_logits(outputs: Sequence[object], schema: Schema) -> int:
    """Find the logits in a tuple by their shape. Of several alike, such as two heads, take the first."""
    by_row = {
        place: tensor
        for place, tensor in enumerate(outputs)
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.shape[:1] == (EXAMPLE_ROWS,)
    }
    fitting = {place: t for place, t in by_row.items() if t.shape[1:] in _output_shapes(schema, t)} or by_row
    if len({tensor.numel() for tensor in fitting.values()}) != 1:
        raise InputError(
            "The model's forward returns a tuple, and the shapes do not tell which part is the logits or "
            "predictions. Return that tensor alone, or in a dict as 'logits'."
        )
    return min(fitting)


def run_forward(model: nn.Module, schema: Schema) -> Tensor:
    """Return the model's outputs for some example rows, or say what it should have done with them."""
    _, outputs = find_feed(model, schema)
    if not isinstance(outputs, Tensor) or not outputs.is_floating_point():
        kind = outputs.dtype if isinstance(outputs, Tensor) else type(outputs).__name__
        raise InputError(f"The model's forward returns {kind}. Return one tensor of logits or predictions.")
    shapes = [(EXAMPLE_ROWS, *shape) for shape in _output_shapes(schema, outputs)]
    if outputs.shape not in shapes:
        raise InputError(
            f"The model's forward returns shape {tuple(outputs.shape)} for {EXAMPLE_ROWS} rows, but this "
            f"{schema.task} task needs {shapes[0]}. Let the model's factory take n_outputs."
        )
    return outputs


def _output_shapes(schema: Schema, outputs: Tensor) -> list[tuple[int, ...]]:
    """Return the shapes that a row's outputs may have, the usual one first."""
    n, target = schema.n_outputs, schema.target_shape
    if schema.task == "segmentation":
        pixels = target[1:] if len(target) > 1 and target[0] == 1 else target
        # A model may know classes that no mask holds.
        classes = max(n, 2, *outputs.shape[1:2])
        return [(1, *pixels), pixels, (2, *pixels)] if n == 1 else [(classes, *pixels)]
    if schema.task in DENSE_TASKS:
        return [(*target, max(n, *outputs.shape[-1:], 2))]
    if schema.task in ("multiclass", "multilabel", "multioutput"):
        return [(n,), target] if target else [(n,)]
    return [(1,), (), (2,)] if schema.task == "binary" else [(1,), ()]


def output_reader(model: nn.Module, schema: Schema) -> OutputReader:
    """Run a copy of the model once, and see how its outputs were made."""
    with seeded(0), torch.enable_grad():
        outputs = run_forward(copy_model(model).eval(), schema)
    # The values cannot tell: an untrained model's logits often lie between 0 and 1 too.
    last = outputs.grad_fn
    while last is not None and last.name().startswith(RESHAPES):
        last = last.next_functions[0][0]
    squashed = last is not None and last.name().startswith(("Sigmoid", "Softmax"))
    if schema.task == "segmentation":
        return MaskReader(squashed, n_pixels=math.prod(schema.target_shape))
    if schema.task in DENSE_TASKS:
        return TokenReader(squashed)
    if schema.task == "multilabel" and squashed:
        return LabelReader()
    return OutputReader(
        probabilities=squashed and schema.task in ("binary", "multiclass"),
        two_columns=schema.task == "binary" and outputs[0].numel() == 2,
    )


def split_test_rows(features: Tensor) -> tuple[Tensor, ...]:
    return tuple(features[part] for part in parts_of_test_set(len(features), TEST_ROWS))


def parts_of_test_set(n_rows: int, size: int) -> list[slice]:
    """Split the test rows, and never leave one row on its own: `squeeze()` would take its row axis too."""
    return [slice(*ends) for ends in pairwise([0, *range(size, n_rows - 1, size), n_rows])]
