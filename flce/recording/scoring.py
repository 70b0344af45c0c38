"""Scoring a recording's models: with a torch model and a test set, with a user's function, or not at all."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from flce.data.federation import Federation, Samples, Task, digest
from flce.errors import InputError
from flce.models.catalogue import factory_arguments, model_factory
from flce.models.fingerprint import code_digest
from flce.models.outputs import output_reader
from flce.models.own_metric import OwnMetric
from flce.models.randomness import seeded
from flce.models.user_code import blame
from flce.options import describe
from flce.recording.arrays import unflatten
from flce.recording.manifest import Slot
from flce.training.metric_names import METRICS
from flce.training.metrics import kendall_concordance, score_outputs
from flce.training.settings import Training

Evaluate = Callable[[dict[str, np.ndarray]], float | Mapping[str, float]]
TEST_BATCH = 1_024


class Scorer:
    """Scores nothing, and says what is missing."""

    metrics: tuple[str, ...] = ()
    own_metric: str | None = None
    digest = ""

    def __init__(self, why_unscored: str = "") -> None:
        self.why_unscored = why_unscored

    def score(self, params: Tensor) -> np.ndarray:
        """Return the metrics (models, metrics) of flat models in the recording's layout."""
        raise InputError(self.why_unscored)

    def regression_concordance(self, params: Tensor) -> np.ndarray | None:
        """Return each model's `kendall_concordance`, or None without a regression's predictions."""
        return None


class FunctionScorer(Scorer):
    """Hands each model's arrays to the user's function, so that any framework can score them."""

    def __init__(self, evaluate: Evaluate, layout: list[Slot], initial: np.ndarray) -> None:
        super().__init__()
        self._evaluate, self._layout = evaluate, layout
        first = self._scores(initial)
        if not first:
            raise InputError("evaluate returns no scores. Return a number, or a dict of numbers by name.")
        self.metrics = tuple(first)
        self.digest = digest(code_digest(evaluate), first)

    def score(self, params: Tensor) -> np.ndarray:
        scores = [self._scores(model) for model in params.numpy()]
        if any(each.keys() != set(self.metrics) for each in scores):
            raise InputError(
                f"evaluate must return the same names for every model: {', '.join(self.metrics)}."
            )
        return np.array([[each[metric] for metric in self.metrics] for each in scores])

    def _scores(self, params: np.ndarray) -> dict[str, float]:
        with blame("evaluate", "It takes a dict of arrays, and returns a number or a dict of numbers."):
            scores = self._evaluate(unflatten(params.copy(), self._layout))
            named = scores if isinstance(scores, Mapping) else {"score": scores}
            return {str(name): float(value) for name, value in named.items()}


class ModelScorer(Scorer):
    """Loads each flat model into one copy of the user's torch model, and runs it over the test set."""

    def __init__(
        self,
        training: Training,
        test: tuple[np.ndarray, np.ndarray],
        task: Task | None,
        layout: list[Slot],
        device: torch.device,
    ) -> None:
        super().__init__()
        features, targets = test
        federation = _describe_task(features.astype(np.float32), targets, task, None)
        model = _build(training, federation)
        # Integer features stay so if the model looks them up, as with tokens.
        if features.dtype.kind == "f" or not any(isinstance(m, nn.Embedding) for m in model.modules()):
            features = features.astype(np.float32)
        _tensors(model, layout)  # A wrong model is named as such, before it fails on the test set.
        remedy = f"It is given test features of shape {features.shape}, which must be encoded as in training."
        with blame("The model's forward", remedy), torch.no_grad():
            width = model(torch.tensor(features.take(range(5), axis=0, mode="wrap")))[0].numel()
        self._federation = _describe_task(features, targets, task, width)
        assert self._federation.test is not None
        self._read = output_reader(model, self._federation)
        code = code_digest(model)
        self._model, self._device = model.to(device), device
        self._tensors = _tensors(self._model, layout)
        self._features = torch.tensor(features, device=device).split(TEST_BATCH)
        self._targets = torch.tensor(self._federation.test.targets, device=device)
        self._own = [] if training.metric is None else [OwnMetric(training.metric, self._federation)]
        self.metrics = (*METRICS[self._federation.task], *(own.name for own in self._own))
        self.own_metric = next((own.name for own in self._own), None)
        self.digest = digest(code, self._federation.digest, [code_digest(own.function) for own in self._own])

    @torch.no_grad()
    def score(self, params: Tensor) -> np.ndarray:
        group = max(1, 2**21 // (len(self._targets) * self._federation.n_outputs))
        with seeded(0, self._device), blame("The model's forward"):
            return torch.cat([self._score(part) for part in params.split(group)]).cpu().numpy()

    @torch.no_grad()
    def regression_concordance(self, params: Tensor) -> np.ndarray | None:
        if self._federation.task != "regression":
            return None
        targets = self._targets.cpu().numpy()
        with seeded(0, self._device), blame("The model's forward"):
            return np.array([kendall_concordance(self._predict(model), targets) for model in params])

    def _score(self, params: Tensor) -> Tensor:
        outputs = torch.stack([self._predict(model) for model in params])
        scores = score_outputs(outputs, self._targets, self._federation)
        return torch.column_stack([scores, *(own(outputs) for own in self._own)])

    def _predict(self, params: Tensor) -> Tensor:
        pieces = params.to(self._device).split([tensor.numel() for tensor in self._tensors])
        for tensor, piece in zip(self._tensors, pieces, strict=True):
            tensor.copy_((piece if tensor.is_floating_point() else piece.round()).view(tensor.shape))
        return torch.cat([self._read(self._model(batch)) for batch in self._features])


def _build(training: Training, federation: Federation) -> nn.Module:
    factory = model_factory(training)
    arguments = factory_arguments(factory, federation, training)
    with seeded(0, torch.device("cpu")), blame(f"Building the model {describe(training.model)}"):
        model = copy.deepcopy(factory if isinstance(factory, nn.Module) else factory(**arguments))
    if not isinstance(model, nn.Module):
        raise InputError(
            f"The model's factory returns {type(model).__name__}. Return an nn.Module or, for another "
            "framework, pass a function as `evaluate` to open_recording."
        )
    return model.cpu().float().eval()


def _tensors(model: nn.Module, layout: list[Slot]) -> list[Tensor]:
    """Return the model's tensor for each recorded array: by name or, if they have none, by position."""
    state, names = model.state_dict(), [slot.name for slot in layout]
    remedy = "Give the model that was trained, with the same arguments."
    if names == [str(position) for position in range(len(names))]:
        parameters = {name: tensor.detach() for name, tensor in model.named_parameters()}
        state = parameters if len(parameters) == len(names) else state
        if len(state) != len(names):
            raise InputError(
                f"The model has {len(state)} arrays, but the recording has {len(names)}. {remedy}"
            )
        names = list(state)
    for name, slot in zip(names, layout, strict=True):
        if name not in state:
            raise InputError(f"The model has no array {name!r}, which the recording has. {remedy}")
        if state[name].shape != slot.shape:
            raise InputError(
                f"The model's {name} has shape {tuple(state[name].shape)}, but the recording's has "
                f"{slot.shape}. {remedy}"
            )
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and name not in names:
            raise InputError(f"The recording has no array {name!r}, which the model trains. {remedy}")
    return [state[name] for name in names]


def _describe_task(
    features: np.ndarray, targets: np.ndarray, task: Task | None, width: int | None
) -> Federation:
    """Infer the task from the targets and the model's outputs per row, once those are known."""
    values = np.unique(targets).astype(float)
    if len(values) < 2:
        raise InputError("The test set's target has a single value, which cannot tell good models from bad.")
    whole = bool(((values == values.round()) & (values >= 0) & (values < 2**20)).all())
    if task is None:
        if len(values) == 2 and (width or 1) <= 2:
            task = "binary"
        else:
            task = "multiclass" if (whole if width is None else width > 1) else "regression"
    test = Samples(features, targets.astype(np.float32))
    federation = Federation({"test": test}, test, task)
    if task == "regression":
        return federation
    n_classes = 2 if task == "binary" else width or (int(values[-1]) + 1 if whole else len(values))
    if width is not None and not (whole and values[-1] < n_classes):
        raise InputError(
            f"The model tells {n_classes} classes apart, but the test targets run from {values[0]:g} to "
            f"{values[-1]:g}. Number the classes from 0 as in training, or set --task regression."
        )
    classes = tuple(map(str, range(n_classes)))
    return replace(federation, test=Samples(features, targets.astype(np.int64)), classes=classes)
