"""A torch model as its tensors, with the name and the arguments of the class or function that builds it."""

import hashlib
import json
import pkgutil
from contextlib import suppress
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.core.options import describe
from flce.core.user_code import blame, resolve
from flce.data.lazy import ModelInputs, each, first_array
from flce.data.schema import Schema
from flce.joint.files import TENSORS
from flce.joint.predictor import BAD_ROWS_REMEDY, Details, Files, NotStorable, Predictor, require_importable
from flce.models.catalogue import MODELS, factory_arguments, model_factory
from flce.models.feeding import FEED, feed_of
from flce.models.flat import load
from flce.models.frozen import copy_model, has_large_backbone, shared_weights
from flce.models.outputs import TEST_ROWS, find_feed, output_reader, parts_of_test_set
from flce.models.own import Plain, in_float32
from flce.models.randomness import seeded
from flce.models.settings import ModelSettings

LARGE_ROWS = 16
"""So many rows are run at a time if they are images with masks, texts or the like."""


def recipe_of(settings: ModelSettings, schema: Schema, seed: int) -> Details:
    """Say how another program can build the model. Ask before training it, since there may be no way."""
    factory, name = model_factory(settings), describe(settings.model)
    require_importable(name)
    if not isinstance(settings.model, str) and not _is_found_as(factory, name):
        require_importable(f"<{name}>")
    try:
        arguments = json.loads(json.dumps(factory_arguments(factory, schema, settings), allow_nan=False))
    except (TypeError, ValueError):
        raise NotStorable(
            f"The options of {name} are not all plain numbers, text and lists, and flce pickles nothing. "
            "Set the others inside a function that builds the model."
        ) from None
    return {"factory": name, "arguments": arguments, "seed": seed}


def _is_found_as(factory: object, name: str) -> bool:
    with suppress(ImportError, AttributeError, ValueError):
        return bool(pkgutil.resolve_name(name) == factory)
    return False


class NetworkPredictor(Predictor):
    kind, libraries = "torch", ("torch", "pytorch_lightning")

    def __init__(self, model: nn.Module, schema: Schema, recipe: Details) -> None:
        """The recipe may add `marks_padding`, as `Feed.call_marking_padding` does it."""
        self.schema, self._model, self._recipe = schema, model.eval(), recipe
        self._read = output_reader(model, schema)

    @classmethod
    def with_params(cls, initial: nn.Module, params: Tensor, schema: Schema, recipe: Details) -> Self:
        """From a job's model, and the flat parameters that training has led to."""
        load(model := copy_model(initial), params.cpu())
        return cls(model.network if isinstance(model, Plain) else model, schema, recipe)

    @torch.no_grad()
    def outputs(self, inputs: ModelInputs) -> np.ndarray:
        feed, n_rows = feed_of(self._model), len(first_array(inputs))
        call = feed.call_marking_padding if self._recipe.get("marks_padding") else feed.call
        rows = np.arange(max(n_rows, 2)) % n_rows  # A model's squeeze() would take a lone row's axis too.
        outputs = []
        with seeded(0), blame("The model's forward", BAD_ROWS_REMEDY):
            for part in parts_of_test_set(len(rows), TEST_ROWS if self.schema.is_plain else LARGE_ROWS):
                batch = feed.tensors(each(lambda array, at=rows[part]: array[at], inputs))
                outputs.append(self._read(call(self._model, batch)).float())
        return torch.cat(outputs)[:n_rows].numpy()

    def save(self) -> tuple[Details, Files]:
        stored, backbone = _tensors(self._model)
        tensors = {name: tensor.detach().contiguous().clone() for name, tensor in stored.items()}
        return self._recipe | {"backbone": backbone}, {TENSORS: safetensors.torch.save(tensors)}

    @classmethod
    def load(cls, schema: Schema, details: Details, files: Files) -> Self:
        name, arguments = details["factory"], dict(details["arguments"])
        factory = MODELS.get(name) or resolve("model", name)
        stored = safetensors.torch.load(files[TENSORS])
        if "input_shape" in arguments:
            arguments["input_shape"] = tuple(arguments["input_shape"])
        with seeded(details["seed"]), blame(f"Building the model {name}"), torch.no_grad():
            model = in_float32(factory if isinstance(factory, nn.Module) else factory(**arguments), schema)
            vars(model)[FEED] = find_feed(model.eval(), schema)[0]
            own, backbone = _tensors(model)
            if _shapes(own) != _shapes(stored) or backbone != details["backbone"]:
                raise InputError(
                    f"{name} builds other layers or frozen weights than the model was trained with. Use the "
                    "code and the pretrained files of that training."
                )
            for key, tensor in own.items():
                tensor.copy_(stored[key])
        return cls(model, schema, details)


def _tensors(model: nn.Module) -> tuple[dict[str, Tensor], str | None]:
    """Return the tensors to store. A large frozen part comes from the factory again, and has a digest."""
    tensors: dict[str, Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    if not has_large_backbone(model):
        return tensors, None
    content = hashlib.sha256()
    for name in shared_weights(model):
        content.update(tensors.pop(name).detach().float().contiguous().numpy().data)
    return tensors, content.hexdigest()


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
