"""Makes an archive that the tests beside it open: what a release stores, prints and offers.

`samples_COMMIT.py` names the inputs and the commands. Run this with that release's code first on the path:

    PYTHONPATH=RELEASE_CHECKOUT python tests/release/store.py tests/release/COMMIT.zip
"""

import contextlib
import importlib
import inspect
import io
import json
import os
import shlex
import sys
import tempfile
import zipfile
from pathlib import Path

PUBLIC_MODULES = ("flce", "flce.flower", "flce.recording")
OTHER_NAMES = {"flce.recording.flare": ["FlareRecorder"]}


def run(line):
    """Run a command line in this process, and return what it printed."""
    from flce.pipelines import cli

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.run(shlex.split(line)) == 0, f"{line}\n{printed.getvalue()}"
    return printed.getvalue()


def run_json(line):
    return json.loads(run(f"{line} --json"))


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def public_surface():
    """Return the parameters of every public function, class and method, and each class's other members."""
    names = {module: importlib.import_module(module).__all__ for module in PUBLIC_MODULES} | OTHER_NAMES
    found = {}
    for module in names:
        for name in names[module]:
            value, key = getattr(importlib.import_module(module), name), f"{module}:{name}"
            found[key] = None if name == "InputError" else parameters(value)
            for member in vars(value) if isinstance(value, type) else ():
                if not member.startswith("_"):
                    attribute = getattr(value, member)
                    found[f"{key}.{member}"] = (
                        parameters(attribute) if inspect.isfunction(attribute) else None
                    )
    return found


def flags():
    """Return, by command and flag, whether the flag takes no value and whether it can be repeated."""
    from flce.pipelines.cli import flce

    def commands(group, prefix=""):
        for name in group.list_commands(None):
            command = group.get_command(None, name)
            yield prefix + name, command
            if hasattr(command, "list_commands"):
                yield from commands(command, f"{prefix}{name} ")

    return {
        name: {
            flag: [option.is_flag, option.multiple]
            for option in command.params
            for flag in (*option.opts, *option.secondary_opts)
            if flag.startswith("--")
        }
        for name, command in commands(flce)
    }


def versions():
    import torch

    return {"python": list(sys.version_info[:2]), "torch": torch.__version__.partition("+")[0]}


def pack(archive):
    """Zip the working folder, unless a file in it names a folder of this machine."""
    import flce

    folders = Path.cwd(), Path(flce.__file__).parents[1], Path(__file__).parent, sys.prefix, Path.home()
    files = sorted(path for path in Path().rglob("*") if path.is_file())
    for path in files:
        content = path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as inner:
                content = b"".join(map(inner.read, inner.namelist()))
        for folder in folders:
            assert os.fsencode(folder) not in content, f"{path} names {folder}"
    with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as packed:
        for path in files:
            packed.write(path)


def main(archive):
    if archive.exists():
        sys.exit(f"{archive.name} exists, and what a release stored is never made again.")
    sys.dont_write_bytecode = True
    samples = importlib.import_module(f"samples_{archive.stem}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["FLCE_CACHE_DIR"] = "cache"
        samples.write_inputs()
        printed = {
            name: run_json(f"{line} --threads 1 --no-tracking --output results/{name}")
            for name, line in samples.COMMANDS.items()
        }
        printed |= samples.finish(run_json)
        facts = {"printed": printed, "surface": public_surface(), "flags": flags(), **versions()}
        Path("facts.json").write_text(json.dumps(facts, indent=1))
        pack(archive)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
