"""Recordings: a real federation's rounds on disk, to be valued without the clients' data.

Writing one needs only NumPy, so torch is imported when a recording is first opened.
"""

from typing import TYPE_CHECKING, Any

from flce.recording.writer import Recorder

if TYPE_CHECKING:
    from flce.recording.reader import open_recording

__all__ = ["Recorder", "open_recording"]


def __getattr__(name: str) -> Any:
    if name != "open_recording":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from flce.recording.reader import open_recording

    return open_recording
