"""XGBoost as Flower federates it by bagging: each round every client adds trees, and the server joins them.

Models travel in XGBoost's JSON form. Each client's trees correct the same errors, so together they would
overshoot. The server therefore scales their leaves by the client's share of the coalition's rows.
"""

import json
import math
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, ClassVar

import numpy as np

from flce.core.errors import Refusal, require_extra
from flce.core.options import Bounds
from flce.core.tasks import AnyTask
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.models.stepwise.model import (
    ClientStep,
    Contributors,
    MalformedPart,
    Pace,
    Parts,
    Shapes,
    StepCost,
    StepModel,
    as_table,
)

Share = Annotated[float, Bounds(gt=0, le=1)]
Weight = Annotated[float, Bounds(ge=0)]
OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}
HEAVIEST_ROW = {"binary": 0.25, "multiclass": 0.5, "regression": 1.0}
"""The most that one row adds to a leaf's weight. So a least weight is also a least number of rows."""
USUAL_LEAF_ROWS = 5
BYTES_A_NODE, BYTES_A_TREE, BYTES_AROUND = 130, 600, 2_000
SHAPE = ("left_children", "right_children", "parents", "split_indices", "default_left")
FIGURES = ("split_conditions", "base_weights", "loss_changes", "sum_hessian")
NO_CATEGORIES = ("categories", "categories_nodes", "categories_segments", "categories_sizes")


class BaggedTrees(StepModel):
    name, engine, tasks = "xgboost", "xgboost", ("binary", "multiclass", "regression")
    remedy = "Use cox for times, or a torch model."
    paced_by = ("seed", "rounds", "local_epochs")
    search_space: ClassVar = {
        "eta": {"low": 0.03, "high": 1.0, "log": True},
        "max_depth": {"low": 2, "high": 8},
    }
    disclosure = (
        "The trees that you add to each model, including one that is trained on your rows alone. A tree "
        "splits at values that occur in your columns, and a leaf tells about the outcomes of a few rows. "
        "Trees can show whether a known person is in your data."
    )

    def __init__(
        self,
        schema: Schema,
        pace: Pace,
        *,
        eta: Share = 0.3,
        max_depth: Annotated[int, Bounds(ge=1, le=10)] = 6,
        min_child_weight: Weight | None = None,
        reg_lambda: Weight = 1.0,
        gamma: Weight = 0.0,
        subsample: Share = 1.0,
        colsample_bytree: Share = 1.0,
    ) -> None:
        super().__init__(schema, pace)
        require_extra("trees", "The model xgboost needs its library", "xgboost")
        usual_weight = USUAL_LEAF_ROWS * HEAVIEST_ROW[schema.task]
        self.library = self._xgboost.__version__
        self._width = math.prod(schema.input_shape)
        self._parameters: dict[str, Any] = {
            "objective": OBJECTIVES[schema.task],
            "base_score": 0.5 if schema.task == "binary" else 0.0,
            "num_class": schema.n_outputs if schema.task == "multiclass" else 0,
            "nthread": 1,
            "eta": eta,
            "max_depth": max_depth,
            "min_child_weight": usual_weight if min_child_weight is None else min_child_weight,
            "reg_lambda": reg_lambda,
            "gamma": gamma,
            "subsample": subsample,
            "colsample_bytree": colsample_bytree,
        }
        self._trees_a_step = pace.local_epochs * schema.n_outputs
        self._most_bytes = BYTES_AROUND + self._trees_a_step * (
            BYTES_A_TREE + BYTES_A_NODE * 2 ** (max_depth + 1)
        )

    @classmethod
    def check_floor(cls, options: Mapping[str, Any], fewest: int, task: AnyTask | None) -> None:
        a_row, weight = HEAVIEST_ROW[task or "binary"], options["min_child_weight"]
        if fewest > max(1, USUAL_LEAF_ROWS if weight is None else weight / a_row):
            other_tasks = "" if task else " for two classes, or up to four times that for another task"
            raise Refusal(
                f"It sends no leaf of under {fewest} rows. That needs --model-option "
                f"min_child_weight={fewest * a_row:g}{other_tasks}."
            )

    def client(self, rows: Samples, fewest: int) -> ClientStep:
        matrix = self._xgboost.DMatrix(as_table(rows.features), rows.targets, nthread=1)

        def step(models: np.ndarray, number: int) -> Parts:
            grown, seed = [], (self.pace.seed + 7_919 * number) % 2**31
            for model in models:
                booster = self._booster(model, matrix, seed=seed)
                first = booster.num_boosted_rounds()
                for iteration in range(first, first + self.pace.local_epochs):
                    booster.update(matrix, iteration)
                grown.append(bytes(booster[first:].save_raw("json")))
            return {"trees": _as_stack(grown, self._most_bytes)}

        return step

    def shapes(self, step: int) -> Shapes:
        return {"trees": ("uint8", (self._most_bytes,))}

    def fit(self, clients: Contributors, coalitions: np.ndarray) -> np.ndarray:
        forests: list[list[str]] = [[] for _ in coalitions]
        n_rows = coalitions @ clients.sizes
        for step in range(1, self.pace.rounds + 1):
            for client, held, told in clients.ask(self._joined(forests), coalitions, step):
                for place, reply in zip(held, told["trees"], strict=True):
                    try:
                        forests[place] += self._read(
                            reply, clients.sizes[client] / n_rows[place], len(forests[place])
                        )
                    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
                        raise MalformedPart(client, "its trees are not XGBoost's") from None
        return self._joined(forests)

    def predict(self, models: np.ndarray, features: np.ndarray) -> np.ndarray:
        table = as_table(features)
        margins = [self._booster(model).inplace_predict(table, predict_type="margin") for model in models]
        return np.array(margins, np.float32).reshape(len(models), len(table), -1)

    def cost(self, sizes: np.ndarray) -> StepCost:
        rounds, n_members = self.pace.rounds, len(sizes) / 2
        n_nodes = np.minimum(sizes / 8, 2 ** (self._parameters["max_depth"] + 1)).mean()
        n_trees = rounds * n_members * self._trees_a_step / 2  # In the model that a client is usually sent.
        loading = n_members * (2e-3 + n_trees * (3e-5 + 1.5e-6 * n_nodes))
        a_row = self._trees_a_step * self._width * 5e-9 + n_trees * 2e-8
        model_bytes = BYTES_AROUND + n_trees * (BYTES_A_TREE + BYTES_A_NODE * n_nodes) / 2
        return StepCost(rounds, rounds * (loading + sizes.sum() / 2 * a_row), int(model_bytes))

    def numbers_a_model(self, n_rows: int) -> int:
        return self.pace.rounds * self._most_bytes + n_rows * self.schema.n_outputs

    @cached_property
    def _xgboost(self) -> ModuleType:
        return import_module("xgboost")

    @cached_property
    def _without_trees(self) -> dict[str, Any]:
        matrix = self._xgboost.DMatrix(np.zeros((1, self._width)), np.zeros(1), nthread=1)
        return dict(json.loads(self._xgboost.train(self._parameters, matrix, 0).save_raw("json")))

    def _booster(self, model: np.ndarray, *matrices: Any, **parameters: Any) -> Any:
        content = bytearray(model.tobytes().rstrip(b"\0"))
        return self._xgboost.Booster(self._parameters | parameters, matrices, model_file=content)

    def _joined(self, forests: list[list[str]]) -> np.ndarray:
        """Each tree is JSON already, so that none is written twice."""
        texts, n_outputs = [], self.schema.n_outputs
        for trees in forests:
            booster = self._without_trees["learner"]["gradient_booster"]["model"]
            booster["gbtree_model_param"]["num_trees"] = str(len(trees))
            booster["tree_info"] = [place % n_outputs for place in range(len(trees))]
            booster |= {"iteration_indptr": [*range(0, len(trees) + 1, n_outputs)], "trees": "TREES"}
            texts.append(json.dumps(self._without_trees).replace('"TREES"', f"[{','.join(trees)}]").encode())
        return _as_stack(texts, max(map(len, texts)))

    def _read(self, reply: np.ndarray, share: float, first_id: int) -> list[str]:
        trees = json.loads(reply.tobytes().rstrip(b"\0"))["learner"]["gradient_booster"]["model"]["trees"]
        if len(trees) != self._trees_a_step:
            raise ValueError
        return [self._scaled(tree, share, number) for number, tree in enumerate(trees, first_id)]

    def _scaled(self, tree: dict[str, Any], share: float, number: int) -> str:
        """Write a tree anew from its checked numbers. Other sites load it, and XGBoost trusts it."""
        shape, figures = (
            np.array([tree[name] for name in SHAPE], int),
            np.array([tree[name] for name in FIGURES], float),
        )
        left, right, parents, features, _ = shape
        inner, n_nodes = np.flatnonzero(left != -1), len(left)
        children, above = np.append(left[inner], right[inner]), np.tile(inner, 2)
        is_tree = np.array_equal(np.sort(children), np.arange(1, n_nodes)) and (children > above).all()
        is_whole = is_tree and (parents[children] == above).all() and (right[inner] == left[inner] + 1).all()
        if not (
            is_whole and 0 <= features.min() <= features.max() < self._width and np.abs(figures).max() < 1e30
        ):
            raise ValueError
        figures[0, left == -1] *= share
        figures[1] *= share
        right[left == -1], parents[0] = -1, 2**31 - 1
        sizes = {"num_deleted": 0, "num_feature": self._width, "num_nodes": n_nodes, "size_leaf_vector": 1}
        fields = dict(zip(SHAPE, shape.tolist(), strict=True)) | dict(
            zip(FIGURES, figures.reshape(4, n_nodes).tolist(), strict=True)
        )
        fields |= {name: [] for name in NO_CATEGORIES} | {"split_type": [0] * n_nodes}
        fields |= {"id": number, "tree_param": {name: str(size) for name, size in sizes.items()}}
        return json.dumps(fields, separators=(",", ":"))


def _as_stack(texts: list[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(text.ljust(width, b"\0") for text in texts), np.uint8).reshape(
        len(texts), width
    )
