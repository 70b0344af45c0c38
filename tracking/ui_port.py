"""Which port `flce ui` serves a store on, so that other commands' links lead there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flce.core.digests import digest
from flce.core.paths import cache_dir

UI_PORT = 5000


@contextmanager
def serving(uri: str, port: int) -> Iterator[None]:
    """Hold a lock named after the store and the port. The system frees it if this process is killed."""
    with ExitStack() as held:
        with suppress(OSError):  # The UI works without it.
            held.enter_context(FileLock(_folder(uri) / f"{port}.lock", timeout=1))
        yield


def running_port(uri: str) -> int | None:
    """Return the port of a `flce ui` that is serving this store now."""
    for path in sorted(_folder(uri).glob("[0-9]*.lock")):
        try:
            with FileLock(path, timeout=0):
                continue
        except Timeout:
            return int(path.stem)
        except OSError:
            continue
    return None


def _folder(uri: str) -> Path:
    return cache_dir() / "ui" / digest(uri)[:16]
