"""What some methods need of a model besides its score: gradients, embeddings, and scores on clients' rows."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from flce.core.errors import InputError, WrongTask
from flce.core.user_code import blame
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.federated.scorer import RunnableModel
from flce.models.losses import task_loss
from flce.models.outputs import split_test_rows
from flce.models.randomness import seeded
from flce.rounds.history import History, Inspector
from flce.scoring.columns import score_outputs

MOST_CLIENT_ROWS = 2_000
"""A client with more rows is examined on a fixed random sample of this many."""


def inspect_history(history: History) -> Inspector:
    """Return what looks inside a training's models."""
    model, test_set = history.scorer.runnable_model(), history.scorer.test_set
    if model is None or test_set is None:
        raise InputError(
            "This method looks inside the model, so it needs a torch model and one test set at the server. "
            "Give those, or use a method such as multi-round."
        )
    return TorchInspector(model, test_set.schema, test_set.rows[0], history.client_rows)


class TorchInspector:
    """Runs flat models (params,) through a copy of a torch model, on the CPU."""

    def __init__(
        self,
        model: RunnableModel,
        schema: Schema,
        test: Samples,
        client_rows: Callable[[], Sequence[Samples]] | None,
    ) -> None:
        if not isinstance(test.features, np.ndarray):
            raise InputError(
                "This method runs the model on rows that are held as one array, and these have several "
                "fields or are read lazily. Use a method such as multi-round."
            )
        self._model, self._tensors = copy.deepcopy((model.module, list(model.tensors)))
        self._model.cpu().eval()
        self._run, self._schema, self._test = model.run, schema, test
        self._clients = client_rows and cache(client_rows)
        # Tied tensors count once.
        last_place = {id(tensor): place for place, tensor in enumerate(self._tensors)}
        self._learnt = [
            place
            for place in last_place.values()
            if isinstance(self._tensors[place], nn.Parameter) and self._tensors[place].is_floating_point()
        ]

    def gradient(self, params: Tensor, along: Tensor | None = None) -> Tensor:
        """Return the gradient of the mean test loss or, given `along`, the Hessian's product with that."""
        self._load(params)
        learnt = [self._tensors[place].requires_grad_() for place in self._learnt]
        result, derives_twice = torch.zeros(len(params)), along is not None
        with torch.enable_grad(), seeded(0), blame("The model's gradient on the test set"):
            for features, targets in _parts(self._test):
                outputs = self._run(self._model, features)
                loss = task_loss(self._schema.task, outputs, targets) * len(targets) / len(self._test)
                found = torch.autograd.grad(loss, learnt, create_graph=derives_twice, materialize_grads=True)
                if along is not None:
                    pairs, pieces = zip(found, self._learnt, strict=True), self._pieces(along)
                    slope = sum((part * pieces[place]).sum() for part, place in pairs)
                    found = torch.autograd.grad(torch.as_tensor(slope), learnt, materialize_grads=True)
                totals = self._pieces(result)
                for place, part in zip(self._learnt, found, strict=True):
                    totals[place] += part
        return result.to(params.device)

    @torch.no_grad()
    def score_on_client(self, params: Tensor, client: int) -> float:
        """Return the task's first metric on one client's training rows."""
        rows = self._sample(self._client_rows()[client])
        self._load(params)
        with seeded(0), blame("The model's forward"):
            outputs = torch.cat([self._run(self._model, features) for features, _ in _parts(rows)])
        return float(score_outputs(outputs[None], torch.tensor(rows.targets), self._schema)[0, 0])

    @torch.no_grad()
    def class_sums(self, params: Tensor) -> np.ndarray:
        """Return the embeddings' sums (clients + 1, classes, width), with the test set's last.

        A row's embedding is what goes into the last linear layer that the model runs.
        """
        holders = [*self._client_rows(), self._test]
        if self._schema.task not in ("binary", "multiclass"):
            raise WrongTask("This method compares classes, and the task has none. Choose another method.")
        self._load(params)
        sums, one_hot = [], np.eye(len(self._schema.classes))
        for rows in holders:
            sample = self._sample(rows)
            embeddings = np.concatenate([self._embed(features) for features, _ in _parts(sample)])
            sums.append(one_hot[sample.targets].T @ embeddings * len(rows) / len(sample))
        return np.array(sums)

    def _embed(self, features: Tensor) -> np.ndarray:
        last: dict[str, Tensor] = {}
        with ExitStack() as hooks, seeded(0), blame("The model's forward"):
            for layer in self._model.modules():
                if isinstance(layer, nn.Linear):
                    hook = layer.register_forward_pre_hook(lambda _, given: last.update(input=given[0]))
                    hooks.enter_context(hook)
            self._run(self._model, features)
        if not last:
            raise InputError(
                "The model runs no nn.Linear layer to take embeddings from. Choose another method."
            )
        return last["input"].reshape(len(features), -1).double().numpy()

    def _client_rows(self) -> Sequence[Samples]:
        if self._clients is None:
            raise InputError(
                "This method reads the clients' own rows, which a recording or a live federation does not "
                "give. Value pooled data, or use a method such as multi-round."
            )
        return self._clients()

    @staticmethod
    def _sample(rows: Samples) -> Samples:
        return rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_CLIENT_ROWS]))

    def _pieces(self, params: Tensor) -> list[Tensor]:
        pieces = params.cpu().split([tensor.numel() for tensor in self._tensors])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, self._tensors, strict=True)]

    @torch.no_grad()
    def _load(self, params: Tensor) -> None:
        for tensor, piece in zip(self._tensors, self._pieces(params), strict=True):
            if tensor.is_floating_point():  # Integer buffers are counters and indices, which play no part.
                tensor.copy_(piece)


def _parts(rows: Samples) -> Iterator[tuple[Tensor, Tensor]]:
    features, targets = torch.tensor(rows.features), torch.tensor(rows.targets)
    return zip(split_test_rows(features), split_test_rows(targets), strict=True)
