"""Finding a method, utility, attack or strategy: built in, in a user's module, or in an installed package."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any, Literal

from flce.core.errors import choose
from flce.core.user_code import blame, resolve

PluginKind = Literal["method", "utility", "attack", "strategy"]
ENTRY_POINT_GROUPS: dict[PluginKind, str] = {
    "method": "flce.methods",
    "utility": "flce.utilities",
    "attack": "flce.attacks",
    "strategy": "flce.strategies",
}


def installed(kind: PluginKind) -> dict[str, metadata.EntryPoint]:
    """Return the plug-ins that installed packages offer, by name. Nothing is imported."""
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUPS[kind])}


def find(kind: PluginKind, choice: str | Callable[..., Any], built_in: Mapping[str, Any]) -> Any:
    """Return what a user chose: an object, a built-in's name, `module:name`, or an entry point's name.

    A built-in may be listed as "module:name", so that it is imported only now.
    This imports and runs code, so never call it on a name that comes from a stored result.
    """
    if not isinstance(choice, str) or ":" in choice:
        return resolve(kind, choice)
    if choice in built_in:
        found = built_in[choice]
        return pkgutil.resolve_name(found) if isinstance(found, str) else found
    entry = choose(kind, choice, {**built_in, **installed(kind)})
    with blame(f"Loading the {kind} {choice!r} from {entry.value}", "Repair or remove its package."):
        return entry.load()
