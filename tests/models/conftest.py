import sys

import pytest


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Write a module into the working folder, as if for a new process: earlier ones are forgotten."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        names.update([name.replace("/", "."), name.partition("/")[0]])
        forget()

    yield write
    forget()
