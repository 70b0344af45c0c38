"""A digest of users' objects and of the code that they can reach, the same in every process.

It reads the live objects, not their files. So it serves notebooks too, it describes the code that will
run even if the file has since been edited, and comments and unrelated code in a script do not count.
Where the code does not show which part of a module it uses, the whole module counts.

Users' tuning studies and study cells are found by keys that hold these digests, so a digest must not change.
That includes the module paths of `Plain` and `OutputReader`, which wrap a user's model.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from flce.core.user_code import FRAMEWORKS
from flce.models.bytecode import Bytecode
from flce.models.feeding import FEED

STEP_COUNTS = {"estimated_stepping_batches", "num_training_batches", "max_steps"}
"""Code that reads these of its Trainer has a mark in its digest, which stored keys hold."""


def code_digest(root: Any, *others: Any) -> str:
    """Digest objects. The package that defines `root` counts as the user's even if it is installed."""
    return _Walk(root).digest((root, *others)).hex()


@cache
def source_digest(root: Any) -> str:
    """As `code_digest`, for comparing machines: it reads functions' text, since Pythons compile it apart.

    The first answer stands, because using a model can change its module's variables.
    """
    return _SourceWalk(root).digest(root).hex()


class _Contents(NamedTuple):
    """A tensor's bytes, which are hashed where they lie: a copy of a large weight would take much memory."""

    numbers: memoryview


class _Walk:
    def __init__(self, root: Any) -> None:
        self._package = (getattr(root, "__module__", None) or "").partition(".")[0]
        self._seen: dict[int, tuple[Any, bytes]] = {}  # Holding each object keeps its id from being reused.
        self._bookkeeping = vars(pl.LightningModule()).keys() - {"training"} | {FEED}

    def digest(self, value: Any) -> bytes:
        """Hash an object's parts, depth first. A large library's code nests too deeply for recursion."""
        if known := self._known(value):
            return known
        stack = [self._enter(value)]
        while stack:
            whole, content, parts = stack[-1]
            for part in parts:
                if not (known := self._known(part)):
                    stack.append(self._enter(part))
                    break
                content.update(known)
            else:
                self._seen[id(whole)] = whole, content.digest()
                stack.pop()
                if stack:
                    stack[-1][1].update(content.digest())
        return self._seen[id(value)][1]

    def _known(self, value: Any) -> bytes | None:
        if value is None or type(value) in (bool, int, float, complex, str):
            return hashlib.sha256(ascii(value).encode()).digest()
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).digest()
        if type(value) is _Contents:
            return hashlib.sha256(value.numbers).digest()
        return self._seen.get(id(value), (None, None))[1]

    def _enter(self, value: Any) -> tuple[Any, Any, Iterator[Any]]:
        self._seen[id(value)] = value, b"a reference back"
        return value, hashlib.sha256(type(value).__name__.encode()), iter(self._parts(value))

    def _parts(self, value: Any) -> list[Any]:
        """Return what makes an object what it is."""
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(self.digest(member) for member in value)
        if isinstance(value, Tensor):
            content = value.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy()
            return [value.dtype, list(value.shape), value.requires_grad, _Contents(content.data)]
        if isinstance(value, nn.Module):
            return self._network(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, torch.jit.ScriptFunction):
            return [value.code]
        if isinstance(value, property):
            return [value.fget, value.fset]
        parts: list[Any] = [type(value)]
        with suppress(Exception):  # What a copy would be made from. Locks and open files have no such thing.
            recipe = value.__reduce_ex__(4)
            listed = [recipe] if isinstance(recipe, str) else recipe
            parts = [list(part) if isinstance(part, Iterator) else part for part in listed]
        with suppress(Exception):  # Static methods, and functions behind a cache.
            parts.append(value.__wrapped__)
        return parts

    def _network(self, module: nn.Module) -> list[Any]:
        attributes = {name: value for name, value in vars(module).items() if name not in self._bookkeeping}
        tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        # Hooks are keyed by a counter that runs through the whole process.
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        hooks += [*module._backward_pre_hooks.values(), *module._backward_hooks.values()]
        return [type(module), attributes, tensors, list(module._modules.items()), hooks]

    def _module(self, module: ModuleType) -> list[Any]:
        if not self._is_own(module.__name__):
            return [module.__name__, _source(module.__name__)]
        return [module.__name__, _members(vars(module))]

    def _class(self, cls: type) -> list[Any]:
        # A class that was made on the fly can name any module as its own: `exec` says builtins.
        if not self._is_own(cls.__module__) and hasattr(sys.modules.get(cls.__module__), cls.__name__):
            return [cls.__module__, cls.__qualname__, _source(cls.__module__)]
        members = {
            name: member
            for name, member in vars(cls).items()
            if callable(member) or not (name.startswith("__") and name.endswith("__"))
        }
        return [cls.__name__, cls.__bases__, members]

    def _function(self, function: FunctionType) -> list[Any]:
        cells = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                cells[name] = cell.cell_contents
        home = function.__globals__.get("__name__") or ""
        if not self._is_own(home):  # But a library's closure holds the user's function or arguments.
            return [home, function.__qualname__, _source(home), list(cells.values())]
        code = Bytecode(function)
        read = [(name, function.__globals__.get(name)) for name in code.globals]
        used = [
            self._used_part(name, value, code, ()) for name, value in (*cells.items(), *read, *code.imports())
        ]
        parts: list[Any] = [
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            used,
        ]
        if code.finds_code_by_text:
            parts += [_members(function.__globals__), _files_beside(function)]
        if "trainer" in {*code.names, *function.__code__.co_varnames} and STEP_COUNTS & {*code.names}:
            parts.append("the Trainer knows its number of steps")
        return parts

    def _used_part(self, name: str, value: Any, code: Bytecode, within: tuple[ModuleType, ...]) -> Any:
        """Narrow one of the user's modules down to the attributes that a function names, if it names them."""
        if not isinstance(value, ModuleType) or not self._is_own(value.__name__):
            return value
        if name in code.used_whole or "__getattr__" in vars(value):
            return value
        members = {} if value in within else vars(value)
        return {
            member: self._used_part(member, members[member], code, (*within, value))
            for member in code.names
            if member in members
        }

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        return package not in FRAMEWORKS and (package == self._package or not _is_installed(package, file))


class _SourceWalk(_Walk):
    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, CodeType):
            with suppress(OSError):  # Code that was made on the fly has no text.
                return [line.rstrip() for line in inspect.getsourcelines(value)[0]]
        return super()._parts(value)


@cache
def _is_installed(package: str, file: str) -> bool:
    """Whether pip put a module's file where it lies: in site-packages, or in the folder of `--target`."""
    if {"site-packages", "dist-packages"} & {*Path(file).parts}:
        return True
    folders = [str(path.parent) for path in (Path(file), *Path(file).parents) if path.stem == package]
    records = (
        distribution.read_text("RECORD") or "" for distribution in metadata.distributions(path=folders)
    )
    return any(re.search(rf"^{re.escape(package)}[/.]", record, re.MULTILINE) for record in records)


def _members(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return a module's variables without those that Python adds, which say where it was loaded from."""
    return {name: value for name, value in namespace.items() if name == "__getattr__" or name[:2] != "__"}


def _files_beside(function: FunctionType) -> list[bytes]:
    """Return every module that the function could import by name from its own folder or package."""
    file = function.__globals__.get("__file__")
    folder = Path(file).parent if file else Path.cwd()
    while (folder.parent / "__init__.py").exists():
        folder = folder.parent
    packages = (path.parent.rglob("*.py") for path in folder.glob("*/__init__.py"))
    return [path.read_bytes() for path in sorted(chain(folder.glob("*.py"), *packages))]


def _source(module: str) -> tuple[str, bytes] | None:
    """Return a library's version and one module's file. The frameworks are taken to keep their meaning."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if package in FRAMEWORKS or file is None or not Path(file).is_file():
        return None
    return str(getattr(sys.modules.get(package), "__version__", "")), Path(file).read_bytes()
