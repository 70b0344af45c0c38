"""What a function's bytecode says about the names and modules that it uses."""

import dis
import importlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Bytecode:
    """Covers the function, and the lambdas, comprehensions and functions that are defined inside it."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        codes = list(_nested(function.__code__))
        self._steps = [i for code in codes for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        self.names = sorted({name for code in codes for name in code.co_names})
        """Every global variable and attribute that the code mentions."""
        self.globals = sorted({i.argval for i in self._steps if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        self.used_whole = self._used_whole()
        """The names whose value is used as it is: `acts` in `getattr(acts, name)`, but not in `acts.relu`."""

    @property
    def finds_code_by_text(self) -> bool:
        """Whether it can reach code that it does not name, as `globals()[name]` and `import_module` do."""
        return bool(
            {"globals", "eval", "exec", "__import__"} & {*self.globals}
            or {"import_module", "resolve_name", "__subclasses__", "__globals__"} & {*self.names}
            or {"sys", "modules"} <= {*self.names}
        )

    def imports(self) -> Iterator[tuple[str, ModuleType]]:
        """Yield the name and module of each import statement in the function's body."""
        for position, step in enumerate(self._steps):
            if step.opname == "IMPORT_NAME":
                level, members = (earlier.argval for earlier in self._steps[position - 2 : position])
                with suppress(ImportError):
                    found = importlib.__import__(
                        step.argval, self._function.__globals__, None, members, level
                    )
                    yield step.argval.partition(".")[0], found

    def _used_whole(self) -> set[str]:
        whole: set[str] = set()
        for step, following in pairwise(self._steps):
            if "LOAD_" in step.opname and step.opcode not in dis.hasconst and step.opname != "LOAD_CLOSURE":
                names = _names(step)
                reads_member = following.opname in _ATTRIBUTE_LOADS and not following.argval.startswith("__")
                whole.update(names[:-1] if reads_member else names)
        for position, step in enumerate(self._steps):  # `import acts as other` gives it a second name.
            if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                later = (i for i in self._steps[position + 1 :] if i.opname.startswith(("STORE_", "IMPORT_")))
                if (store := next(later, step)).opname.startswith("STORE_") and _names(store)[0] in whole:
                    whole.add(step.argval.partition(".")[0])
        return whole


def _names(step: dis.Instruction) -> list[str]:
    """From Python 3.13 on, one instruction can load two variables."""
    values = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return [value for value in values if isinstance(value, str)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
