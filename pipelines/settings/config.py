"""YAML files of settings. They hold only text, lists and mappings, and never run code."""

import json
from pathlib import Path
from typing import Any

import yaml

from flce.core.errors import InputError

MOST_BYTES = 1_000_000


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a column `no` or a client `007` keeps its name."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # A few nested aliases can stand for gigabytes.
            raise yaml.YAMLError("aliases such as *name are not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            raise yaml.YAMLError(f"{next(key for key in keys if keys.count(key) > 1)!r} is set twice")
        return mapping


def read_config(path: Path) -> dict[str, Any]:
    """Return a file's settings, with keys spelt as fields are. A blank value or `null` sets nothing."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is too large for a config, which may have {MOST_BYTES:,} bytes.")
        with path.open("rb") as stream:
            content = yaml.load(stream, _TextLoader) or {}
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. "
            "Write a `setting: value` on each line, with spaces and no tabs."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a `setting: value` on each line, such as `rounds: 20`.")
    values: dict[str, Any] = {}
    for key, value in content.items():
        name = "_".join(key.lower().replace("-", " ").split())
        if name in values:
            raise InputError(f"{path} sets {name} twice. Keep one.")
        values[name] = value
    return {name: value for name, value in values.items() if value not in ("", "~", "null")}


def typed(value: Any) -> Any:
    """Read an option's text as a number, a boolean or a list where it is one."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    try:
        return json.loads(value.lower() if str(value).lower() in ("true", "false") else value)
    except (ValueError, TypeError):
        return value
