"""Recordings: a real federation's rounds on disk, to be valued without the clients' data."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flce.recording.reader import open_recording
    from flce.recording.writer import Recorder

# Imported on first use: writing a recording needs no torch.
_MODULES = {"Recorder": "writer", "open_recording": "reader"}
__all__ = ["Recorder", "open_recording"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
