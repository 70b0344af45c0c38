"""The built-in data sets: one config each, under configs/datasets."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from flce.core.errors import choose
from flce.core.settings import Validated

DATASETS = {
    path.name.removesuffix(".yaml"): path
    for path in sorted((files("flce.configs") / "datasets").iterdir(), key=lambda path: path.name)
    if path.name.endswith(".yaml")
}
IMAGE_DATASETS = ("mnist", "fashion-mnist", "cifar10", "cifar100")


class DatasetConfig(Validated):
    """How a data set is usually split and trained on. Users' own data get these defaults."""

    description: str = ""
    clients: int | None = 8
    """None if the data come with their own clients."""
    alpha: dict[str, float] = {"quantity": 0.5, "label": 0.8}  # noqa: RUF012 (pydantic copies defaults)
    """The Dirichlet concentration of each skewed partition."""
    defaults: dict[str, Any] = {}  # noqa: RUF012
    """Training and game settings."""


@cache
def dataset_config(name: str) -> DatasetConfig:
    return DatasetConfig.parse(yaml.safe_load(choose("data set", name, DATASETS).read_text("utf-8")))
