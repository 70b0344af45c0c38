"""The built-in data sets: one config each, under configs/datasets."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from flce.core.errors import choose
from flce.core.settings import Validated
from flce.data.settings import DEFAULT_ALPHA, DEFAULT_CLIENTS

DATASETS = {
    path.name.removesuffix(".yaml"): path
    for path in sorted((files("flce.configs") / "datasets").iterdir(), key=lambda path: path.name)
    if path.name.endswith(".yaml")
}
IMAGE_DATASETS = ("mnist", "fashion-mnist", "cifar10", "cifar100")


class DatasetConfig(Validated):
    """How a data set is usually split and trained on."""

    description: str = ""
    clients: int | None = DEFAULT_CLIENTS
    """None if the data come with their own clients."""
    alpha: dict[str, float] = DEFAULT_ALPHA
    """The Dirichlet concentration of each skewed partition."""
    defaults: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Training and game settings."""


@cache
def dataset_config(name: str) -> DatasetConfig:
    return DatasetConfig.parse(yaml.safe_load(choose("data set", name, DATASETS).read_text("utf-8")))
