"""Building a model with scikit-learn's interface from a class, an instance or a function.

scikit-learn takes a second to import, which a torch model should not pay. So functions import it as they run.
"""

import inspect
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import nn

from flce.core.errors import InputError, suggest
from flce.core.options import describe
from flce.core.scikit import has_scikit_interface
from flce.core.user_code import blame
from flce.data.schema import Schema
from flce.models.catalogue import factory_arguments, model_factory
from flce.models.randomness import seeded

if TYPE_CHECKING:
    from flce.models.settings import ModelSettings

THREAD_COUNTS = ("n_jobs", "nthread", "num_threads", "thread_count")
"""What scikit-learn, XGBoost, LightGBM and CatBoost call the size of a model's own pool of threads."""
PREDICTIONS = ("predict_proba", "decision_function", "predict")
"""The methods that can give a classifier's outputs, from the most informative to the least."""
log = logging.getLogger("flce")


def makes_scikit_model(schema: Schema, settings: "ModelSettings") -> bool:
    """Say whether the model is a function that makes one with scikit-learn's interface, by calling it."""
    if isinstance(model_factory(settings), type | nn.Module):
        return False
    with seeded(0):
        return has_scikit_interface(_make(schema, settings)[0])


def build_estimator(schema: Schema, settings: "ModelSettings", seed: int) -> Any:
    """Return an unfitted model that is seeded and keeps to one thread. A user's instance is left as it is."""
    from sklearn.base import clone

    (made, options), name = _make(schema, settings), describe(settings.model)
    with blame(f"Building the model {name}"):
        estimator = clone(made, safe=False)
        _set_options(estimator, options, name)
        _seed_and_confine(estimator, seed)
        _check_task(estimator, schema, name)
    return estimator


def declared_arguments(settings: "ModelSettings") -> Mapping[str, inspect.Parameter]:
    """Return the arguments of the class or function that makes the model. An instance has none."""
    source = model_factory(settings)
    return {} if _is_instance(source) else inspect.signature(source).parameters


def parameters(estimator: Any) -> dict[str, Any]:
    """Return a model's parameters, and those of the models inside it as `step__name`."""
    return dict(estimator.get_params(deep=True)) if hasattr(estimator, "get_params") else {}


def _owner_of(estimator: Any, parameter: str) -> Any:
    """Return the model, or the step inside it, that one of `parameters` belongs to."""
    return parameters(estimator).get(parameter.rpartition("__")[0], estimator)


def prediction_method(estimator: Any, schema: Schema) -> str:
    """Return the name of the method that gives a model's outputs."""
    for name in ("predict",) if schema.task == "regression" else PREDICTIONS:
        if hasattr(estimator, name):
            return name
    raise InputError(
        f"The model {type(estimator).__name__} has no predict, so it cannot be scored. Give a classifier or "
        "a regressor, or a pipeline that ends in one."
    )


def _is_instance(source: Any) -> bool:
    return has_scikit_interface(source) and not isinstance(source, type)


def _make(schema: Schema, settings: "ModelSettings") -> tuple[Any, dict[str, Any]]:
    """Return the model, and the options that its class or function does not take."""
    options = {
        key.replace("-", "_"): None if isinstance(value, str) and value == "None" else value
        for key, value in settings.model_options.items()
    }
    if _is_instance(source := model_factory(settings)):
        return source, options
    with blame(f"Building the model {describe(settings.model)}"):
        taken = {key: options.pop(key) for key in declared_arguments(settings) if key in options}
        arguments = factory_arguments(source, schema, settings.model_copy(update={"model_options": taken}))
        return source(**arguments), options


def _set_options(estimator: Any, options: Mapping[str, Any], name: str) -> None:
    known = parameters(estimator)
    for key in (key for key in options if key not in known):
        in_steps = [other for other in known if other.endswith(f"__{key}")]
        hint = f"Did you mean {in_steps[0]!r}?" if in_steps else suggest(key, known)
        declared = inspect.signature(type(_owner_of(estimator, key))).parameters.values()
        # XGBoost and LightGBM take more options than they list.
        if not (known and any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)):
            raise InputError(f"The model {name} has no option {key!r}. {hint}")
        close = f" {hint}" if hint.startswith("Did you mean") else ""
        log.warning("The model %s does not list the option %r, and may ignore it.%s", name, key, close)
    if options:
        estimator.set_params(**options)


def _seed_and_confine(estimator: Any, seed: int) -> None:
    """Cores go to coalitions, one each, so no model may start threads of its own or write to the terminal."""
    changes: dict[str, Any] = {}
    for key, value in parameters(estimator).items():
        name = key.rpartition("__")[2]
        if name == "random_state" and value is None:
            changes[key] = seed
        elif name in THREAD_COUNTS:
            # None means one thread in scikit-learn, which warns of any other value in some models.
            # In the other libraries it means every core.
            lineage = type(_owner_of(estimator, key)).__mro__
            bases = (base for base in lineage if base.__module__.startswith("sklearn."))
            changes[key] = None if any(name in inspect.signature(base).parameters for base in bases) else 1
        elif name == "verbose" and isinstance(value, int) and value > 0:
            changes[key] = type(value)(0)
    if changes:
        estimator.set_params(**changes)


def _check_task(estimator: Any, schema: Schema, name: str) -> None:
    from sklearn.utils import get_tags

    prediction_method(estimator, schema)
    if not hasattr(estimator, "__sklearn_tags__"):
        return
    wanted = "regressor" if schema.task == "regression" else "classifier"
    if (kind := get_tags(estimator).estimator_type) not in (wanted, None):
        raise InputError(
            f"The model {name} is a {kind.replace('_', ' ')}, and the task is {schema.task}. Give a "
            f"{wanted}, or set --task if the target was misread."
        )
