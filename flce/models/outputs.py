"""Reading what a user's `forward` returns as the logits or predictions that flce scores."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.core.user_code import blame
from flce.data.schema import Schema
from flce.models.frozen import copy_model
from flce.models.randomness import seeded

TEST_ROWS = 1024
"""Test rows in one call of a model."""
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


def run_forward(model: nn.Module, schema: Schema) -> Tensor:
    """Return the model's outputs for some example rows, or say what it should have done with them."""
    features = torch.tensor(schema.example)
    shape = ", ".join(map(str, features.shape[1:]))
    remedy = (
        f"It is given float32 features of shape (rows, {shape}). Encoding can change a table's width, "
        "so let the model's factory take n_features or input_shape."
    )
    with blame("The model's forward", remedy):
        outputs = model(features)
    n = schema.n_outputs
    widths: list[tuple[int, ...]] = [(n,)] if schema.task == "multiclass" else [(), (1,)]
    if schema.task == "binary":
        widths.append((2,))
    if not isinstance(outputs, Tensor) or not outputs.is_floating_point():
        kind = outputs.dtype if isinstance(outputs, Tensor) else type(outputs).__name__
        raise InputError(f"The model's forward returns {kind}. Return one tensor of logits or predictions.")
    if outputs.shape not in [(len(features), *width) for width in widths]:
        raise InputError(
            f"The model's forward returns shape {tuple(outputs.shape)} for {len(features)} rows, but this "
            f"{schema.task} task needs {(len(features), n)}. Let the model's factory take n_outputs."
        )
    return outputs


def output_reader(model: nn.Module, schema: Schema) -> OutputReader:
    """Run a copy of the model once, and see how its outputs were made."""
    with seeded(0, torch.device("cpu")), torch.enable_grad():
        outputs = run_forward(copy_model(model).eval(), schema)
    # The values cannot tell: an untrained model's logits often lie between 0 and 1 too.
    last = outputs.grad_fn
    while last is not None and last.name().startswith(RESHAPES):
        last = last.next_functions[0][0]
    squashed = last is not None and last.name().startswith(("Sigmoid", "Softmax"))
    return OutputReader(
        probabilities=squashed and schema.task != "regression",
        two_columns=schema.task == "binary" and outputs[0].numel() == 2,
    )


def split_test_rows(features: Tensor) -> tuple[Tensor, ...]:
    """Split the test rows, and never leave one row on its own: `squeeze()` would take its row axis too."""
    return features.tensor_split(list(range(TEST_ROWS, len(features) - 1, TEST_ROWS)))
