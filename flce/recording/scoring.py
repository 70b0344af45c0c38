"""Scoring a recording's models: with a torch model and a test set, with a user's function, or not at all."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from flce.core.clock import clock
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.memory import Halving
from flce.core.options import describe
from flce.core.tasks import Task
from flce.core.user_code import blame
from flce.data.columns.task_guess import guess_task
from flce.data.federation import Federation, Samples
from flce.data.schema import EXAMPLE_ROWS
from flce.federated.scorer import RunnableModel, Scorer
from flce.joint.networks import NetworkPredictor, recipe_of
from flce.joint.predictor import NotStorable, Predictor
from flce.models.catalogue import factory_arguments, model_factory
from flce.models.feeding import FEED
from flce.models.fingerprint import code_digest
from flce.models.outputs import find_feed, output_reader, split_test_rows
from flce.models.randomness import seeded
from flce.recording.arrays import list_names, rounded_integers, split, unflatten
from flce.recording.manifest import Slot
from flce.recording.matching import match, model_arrays, unrecorded
from flce.scoring.concordance import concordance
from flce.scoring.metrics.metric import Metric
from flce.scoring.own_metric import make_metric
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.training.settings import Training
from flce.training.threads import torch_threads

log = logging.getLogger("flce")

ENCODE_ALIKE = "The test features must be encoded as in training."
Evaluate = Callable[[dict[str, np.ndarray]], float | Mapping[str, float]]


class RecordingScorer(Scorer):
    """Scores flat models in a recording's layout. This base scores nothing, and says what is missing."""

    digest = ""
    threads: int | None = None
    buffers: list[bool] | None = None
    """Which of the recorded arrays are no parameters, if there is a model to say."""

    def __init__(self) -> None:
        self._first_scores = Counter[bytes]()

    def score(self, params: Tensor) -> np.ndarray:
        with self.limit_threads():
            scores = self._score(params)
        if len(self._first_scores) < 2:
            self._first_scores.update(row.tobytes() for row in scores)
        return scores

    @property
    def scored_all_alike(self) -> bool:
        """Whether it has scored several models, and they all got the same scores."""
        return len(self._first_scores) == 1 and self._first_scores.total() > 1

    def limit_threads(self) -> AbstractContextManager[None]:
        return torch_threads(self.threads)

    def _score(self, params: Tensor) -> np.ndarray:
        raise InputError(self.why_unscored)

    def predictor(self, params: Tensor) -> Predictor:
        raise NotStorable(
            "A recording holds weights, but not the torch model that they are for. Add --model."
        )


class FunctionScorer(RecordingScorer):
    """Hands each model's arrays to the user's function, so that any framework can score them."""

    def __init__(self, evaluate: Evaluate, layout: list[Slot], initial: np.ndarray) -> None:
        super().__init__()
        self._evaluate, self._layout = evaluate, layout
        first = self._scores(initial)
        if not first:
            raise InputError("evaluate returns no scores. Return a number, or a dict of numbers by name.")
        if not np.isfinite(list(first.values())).any():
            raise InputError("evaluate gives the initial model no finite score. Return a number for it too.")
        _warn_of_rounding(rounded_integers(initial, layout))
        self.metrics = tuple(first)
        self.digest = digest(code_digest(evaluate), first)

    def _score(self, params: Tensor) -> np.ndarray:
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


class TorchScorer(RecordingScorer):
    """Loads each flat model into one copy of the user's torch model, and runs it over the test set."""

    test_set: ServerTestSet

    def __init__(
        self,
        training: Training,
        test: tuple[np.ndarray, np.ndarray],
        task: Task | None,
        layout: list[Slot],
        initial: np.ndarray,
        device: torch.device,
    ) -> None:
        super().__init__()
        features, targets = test
        federation = _describe_task(features.astype(np.float32), targets, task, None)
        model = _build(training, federation)
        self._names = match(model, layout)  # A wrong model is named as such, before it fails on any rows.
        # Layers look tokens up by int32 or int64, and files often hold them in fewer bits.
        integers = np.int32 if features.dtype == np.int32 else np.int64
        example = features.take(range(EXAMPLE_ROWS), axis=0, mode="wrap")
        example = example.astype(integers if features.dtype.kind in "iu" else np.float32)
        with torch.no_grad():
            feed, outputs = find_feed(model, replace(federation.schema, example=example), ENCODE_ALIKE)
        self._feed = vars(model)[FEED] = feed
        features = features.astype(integers if feed.keeps_integers else np.float32)
        tested = _describe_task(
            features, targets, task, outputs[0].numel() if isinstance(outputs, Tensor) else None
        )
        assert tested.test is not None
        self._read = output_reader(model, tested.schema)
        code = code_digest(model)
        self._check_unrecorded(model, lambda: _build(training, federation, seed=1), torch.tensor(example))
        self._model, self._device, self._training = model.to(device), device, training
        self._schema_as_built = federation.schema
        arrays = model_arrays(self._model)
        self._tensors = [arrays[name] for name in self._names]
        self.buffers = [not isinstance(tensor, nn.Parameter) for tensor in self._tensors]
        self._exact = _exact_integers(self._tensors, layout, initial)
        self._ties = _ties(self._tensors)
        self._features = split_test_rows(torch.tensor(features, device=device))
        own = make_metric(training.metric, tested.schema)
        self._use(ServerTestSet(tested.schema, tested.test, own))
        self.digest = digest(code, tested.digest, [own.fingerprint] if own else [])
        self._groups = Halving("scoring models", "Use fewer test rows or a smaller model.")
        if device.type == "cuda":  # This loads the GPU's kernels, and shows that the model runs there.
            with clock.stopped():
                self._score(torch.tensor(initial)[None])

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        return self._in_groups(params, self.test_set.only(metric).score)[..., metric]

    def concordance(self, params: Tensor) -> np.ndarray:
        schema, (rows,) = self.test_set.schema, self.test_set.rows
        return self._in_groups(params, lambda outputs: concordance(outputs, rows.targets, schema))

    def with_metric(self, metric: Metric) -> Scorer:
        scorer = copy.copy(self)
        scorer._use(ServerTestSet(self.test_set.schema, self.test_set.rows[0], metric))
        return scorer

    def runnable_model(self) -> RunnableModel:
        return RunnableModel(self._model, self._tensors, self._run)

    @torch.no_grad()
    def predictor(self, params: Tensor) -> Predictor:
        recipe = recipe_of(self._training, self._schema_as_built, seed=0) | {"marks_padding": True}
        self._load(params)
        return NetworkPredictor(copy.deepcopy(self._model).cpu(), self.test_set.schema, recipe)

    def _run(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._read(self._feed.call_marking_padding(model, rows))

    @torch.no_grad()
    def _check_unrecorded(self, model: nn.Module, build_again: Callable[[], nn.Module], rows: Tensor) -> None:
        """Stop if an array that the recording cannot set is not what training used, and name the others."""
        missing, ours = unrecorded(model, self._names), model_arrays(model)
        if not missing:
            return
        remedy = "Load the trained values in the model's factory, or record the whole state_dict."
        if blank := [name for name in missing if name.endswith("running_var") and (ours[name] == 1).all()]:
            raise InputError(
                f"The recording lacks BatchNorm's statistics, such as {blank[0]!r}, and the model has none "
                f"either. {remedy}"
            )
        again = build_again()
        theirs = model_arrays(again)
        for name in self._names:
            theirs[name].copy_(ours[name])
        if random := [n for n in missing if not np.array_equal(ours[n], theirs[n], equal_nan=True)]:
            outputs = []
            for each in (model, again):
                with seeded(0):
                    outputs.append(self._run(each, rows))
            if not torch.allclose(outputs[0], outputs[1], equal_nan=True):
                raise InputError(
                    f"The recording lacks the model's {list_names(random)}, and the factory draws them at "
                    f"random, so they are not those of the training. {remedy}"
                )
        if saved := [name for name in model.state_dict() if name in missing and name not in random]:
            log.warning(
                "The recording lacks the model's %s, so they keep the values that the given model has. They "
                "must be those of the training, as with a pretrained, frozen backbone.",
                list_names(saved),
            )

    def _score(self, params: Tensor) -> np.ndarray:
        return self._in_groups(params, lambda outputs: self.test_set.score_all_rows(outputs).cpu().numpy())

    @torch.no_grad()
    def _in_groups(self, params: Tensor, score: Callable[[Tensor], np.ndarray]) -> np.ndarray:
        size = max(1, 2**21 // (self.test_set.targets.n_rows * self.test_set.schema.n_outputs))

        def score_group(part: slice) -> np.ndarray:
            return score(torch.stack([self._predict(model) for model in params[part]]))

        with self.limit_threads(), seeded(0, self._device), blame("The model's forward"):
            return np.concatenate(list(self._groups.parts(len(params), score_group, size)))

    def _predict(self, params: Tensor) -> Tensor:
        self._load(params)
        return torch.cat([self._run(self._model, batch) for batch in self._features])

    def _load(self, params: Tensor) -> None:
        pieces = params.to(self._device).split([tensor.numel() for tensor in self._tensors])
        self._check_ties(pieces)
        for i, (tensor, piece) in enumerate(zip(self._tensors, pieces, strict=True)):
            values = (piece if tensor.is_floating_point() else piece.round()).view(tensor.shape)
            if i in self._exact:
                unchanged = torch.isclose(values, self._exact[i].float(), rtol=1e-6, atol=0)
                values = torch.where(unchanged, self._exact[i], values.to(tensor.dtype))
            tensor.copy_(values)

    def _check_ties(self, pieces: tuple[Tensor, ...]) -> None:
        for first, second in self._ties:
            if not torch.allclose(pieces[first], pieces[second], atol=1e-6, equal_nan=True):
                raise InputError(
                    f"The model ties {self._names[first]!r} to {self._names[second]!r}, but they differ in "
                    "the recording. Give the model that was trained, or score with `evaluate`."
                )


def _build(training: Training, federation: Federation, seed: int = 0) -> nn.Module:
    factory = model_factory(training)
    arguments = factory_arguments(factory, federation.schema, training)
    with seeded(seed, torch.device("cpu")), blame(f"Building the model {describe(training.model)}"):
        model = copy.deepcopy(factory if isinstance(factory, nn.Module) else factory(**arguments))
    if not isinstance(model, nn.Module):
        raise InputError(
            f"The model's factory returns {type(model).__name__}. Return an nn.Module or, for another "
            "framework, pass a function as `evaluate` to open_recording."
        )
    return model.cpu().float().eval()


def _exact_integers(tensors: list[Tensor], layout: list[Slot], initial: np.ndarray) -> dict[int, Tensor]:
    """Return, by position, the model's own values of the integer arrays that the recording has rounded."""
    rounded, recorded, exact = rounded_integers(initial, layout), split(initial, layout), {}
    for i, (tensor, slot) in enumerate(zip(tensors, layout, strict=True)):
        if slot.name in rounded and np.array_equal(tensor.float().cpu(), recorded[slot.name]):
            exact[i] = tensor.clone()
            rounded.remove(slot.name)
    _warn_of_rounding(rounded)
    return exact


def _warn_of_rounding(names: list[str]) -> None:
    if names:
        log.warning(
            "The integers in %s are too large for a recording's float32, and were rounded. If scores depend "
            "on their exact values, set those in the model's factory or in `evaluate`.",
            list_names(names),
        )


def _ties(tensors: list[Tensor]) -> list[tuple[int, int]]:
    """Return the pairs of positions that hold one and the same tensor."""
    last = {id(tensor): i for i, tensor in enumerate(tensors)}
    return [(i, last[id(tensor)]) for i, tensor in enumerate(tensors) if last[id(tensor)] != i]


def _describe_task(
    features: np.ndarray, targets: np.ndarray, task: Task | None, width: int | None
) -> Federation:
    """Infer the task from the targets and the model's outputs per row, once those are known."""
    values = np.unique(targets).astype(float)
    if len(values) < 2:
        raise InputError("The test set's target has a single value, which cannot tell good models from bad.")
    whole = bool(((values == values.round()) & (values >= 0) & (values < 2**20)).all())
    task = task or guess_task(len(values), whole, are_class_numbers=whole, n_outputs=width)
    test = Samples(features, targets.astype(np.float32), digests_type=True)
    federation = Federation({"test": test}, test, task)
    if task == "regression":
        return federation
    n_classes = 2 if task == "binary" else width or (int(values[-1]) + 1 if whole else len(values))
    if width is not None and not (whole and values[-1] < n_classes):
        raise InputError(
            f"The model tells {n_classes} classes apart, but the test targets run from {values[0]:g} to "
            f"{values[-1]:g}. Number the classes from 0 as in training, or set --task regression."
        )
    test = Samples(features, targets.astype(np.int64), digests_type=True)
    return replace(federation, test=test, classes=tuple(map(str, range(n_classes))))
