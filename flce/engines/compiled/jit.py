"""How kernels are compiled, and where their machine code is kept."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event

# Kernels allocate nothing, so they can do without Numba's reference counts.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
_config: Any = numba.config

routine: Callable[..., Any] = numba.njit(**_INTERNAL)
"""Decorates a function that only kernels call."""

inlined: Callable[..., Any] = numba.njit(**_INTERNAL, forceinline=True)
"""Decorates a routine that must merge into its callers, so that its vectors stay in registers."""

summing: Callable[..., Any] = numba.njit(**_INTERNAL, fastmath={"reassoc"})
"""Decorates a routine whose sums LLVM may vectorise. Their order then depends on their length alone."""


def _code_folder() -> Path:
    """Name the folder after all the sources: Numba alone overlooks a change to a callee's file."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = _config.CACHE_DIR or platformdirs.user_cache_dir("flce")
    return Path(root, "compiled", hashlib.sha256(sources).hexdigest()[:16])


_CODE_FOLDER = _code_folder()


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a function that Python calls. It releases the GIL, and is cached on disk if possible."""
    compiled = numba.njit(**_OPTIONS, nogil=True)(function)
    previous, _config.CACHE_DIR = _config.CACHE_DIR, str(_CODE_FOLDER)
    with suppress(RuntimeError):  # No folder is writable, so every process compiles for itself.
        compiled.enable_caching()
    _config.CACHE_DIR = previous
    return compiled


class _Announcer(event.Listener):
    announced = False

    def on_start(self, event: event.Event) -> None:
        if not self.announced:
            self.announced = True
            logging.getLogger("flce").info(
                "Compiling the engine for this CPU. This takes some seconds; later runs reuse the result."
            )

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Tell the user, once, if a kernel has to be compiled because the disk holds no code for it."""
    with event.install_listener("numba:compile", _Announcer()):
        yield
