"""Finding, for each recorded array, the tensor of the user's torch model that it belongs in."""

from typing import Any

from torch import Tensor, nn

from flce.core.errors import InputError, suggest
from flce.recording.arrays import is_unnamed, list_names, match_names
from flce.recording.manifest import Slot

REMEDY = "Give the model that was trained, with the same arguments."
COUNTER = "num_batches_tracked"
"""BatchNorm's count of batches, which no prediction depends on."""


def model_arrays(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict, and the buffers that it leaves out. Tied names share one tensor object."""
    return dict(model.named_buffers(remove_duplicate=False)) | _state(model)


def match(model: nn.Module, layout: list[Slot]) -> list[str]:
    """Return the model's name for each recorded array: by name or, if they have none, by position."""
    arrays = model_arrays(model)
    if is_unnamed(layout):
        order = _order(model, [slot.shape for slot in sorted(layout, key=lambda slot: int(slot.name))])
        found = {str(position): name for position, name in enumerate(order)}
    else:
        own = {name: name for name in arrays} | _peft_names(model)
        found = {name: own[known] for name, known in match_names([slot.name for slot in layout], own).items()}
    for slot in layout:
        if slot.name not in found:
            raise InputError(
                f"The model has no array {slot.name!r}, which the recording has. {REMEDY} "
                f"{suggest(slot.name, arrays)}"
            )
        name = found[slot.name]
        if arrays[name].shape != slot.shape:
            hint = " Arrays without names must come in the order of its state_dict." * is_unnamed(layout)
            raise InputError(
                f"The model's {name} has shape {tuple(arrays[name].shape)}, but the recording's has "
                f"{slot.shape}. {REMEDY}{hint}"
            )
    names = [found[slot.name] for slot in layout]
    if trained := [name for name in unrecorded(model, names) if arrays[name].requires_grad]:
        raise InputError(
            f"The recording has no array {list_names(trained)}, which the model trains. {REMEDY} If a layer "
            "was frozen, load its weights in the factory and call requires_grad_(False) on it."
        )
    return names


def unrecorded(model: nn.Module, names: list[str]) -> list[str]:
    """Return the model's arrays that keep their own values when those called `names` are loaded."""
    arrays = model_arrays(model)
    loaded = {id(arrays[name]) for name in names}
    return [name for name, tensor in arrays.items() if id(tensor) not in loaded and COUNTER not in name]


def _order(model: nn.Module, shapes: list[tuple[int, ...]]) -> list[str]:
    """Try the usual ways to list a model's arrays, and return the names of the first with these shapes."""
    state, parameters = _state(model), dict(model.named_parameters())
    buffers = dict(model.named_buffers())
    frozen = {name for name, tensor in parameters.items() if not tensor.requires_grad}
    orders = [
        list(parameters),
        list(state),
        [name for name in parameters if name not in frozen],
        [name for name in state if name not in frozen],
        [name for name in state if name in parameters or name in buffers],  # Tied arrays only once.
        [name for name in state if COUNTER not in name],
        [*parameters, *buffers],
        list(_peft_names(model).values()),
    ]
    arrays = model_arrays(model)
    orders = [order for order in orders if len(order) == len(shapes)]
    if not orders:
        raise InputError(
            f"The model has {len(state)} arrays, of which it trains {len(parameters) - len(frozen)}, but the "
            f"recording has {len(shapes)}. {REMEDY} If a layer was frozen, call requires_grad_(False) on it."
        )
    return next((order for order in orders if [arrays[name].shape for name in order] == shapes), orders[0])


def _peft_names(model: nn.Module) -> dict[str, str]:
    """Return the model's name for each array of its active adapter, by the name that peft saves it under."""
    adapted: Any = next((layer for layer in model.modules() if hasattr(layer, "peft_config")), None)
    if adapted is None:
        return {}
    from peft import get_peft_model_state_dict

    active = adapted.active_adapters  # A method in Transformers, and a list in peft.
    adapter = (active() if callable(active) else active)[0]
    saved = get_peft_model_state_dict(adapted, _state(adapted), adapter, save_embedding_layers=False)
    own = {id(tensor): name for name, tensor in _state(model).items()}
    return {name: own[id(tensor)] for name, tensor in saved.items() if id(tensor) in own}


def _state(model: nn.Module) -> dict[str, Tensor]:
    return {k: value for k, value in model.state_dict(keep_vars=True).items() if isinstance(value, Tensor)}
