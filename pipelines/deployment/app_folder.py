"""The folder of a Flower app that values the sites."""

import json
import logging
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import yaml

from flce.core.errors import InputError, choose
from flce.core.tasks import TEST_METRICS
from flce.core.text import as_option
from flce.data.settings import TableSettings
from flce.estimators.method import Method
from flce.live.protocol.settings import LiveSettings
from flce.models.catalogue import model_factory
from flce.pipelines.deployment.settings import AppSettings
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.settings.config import typed
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values, take
from flce.scoring.metrics.catalogue import extra_metrics
from flce.settings import Settings
from flce.training.strategies import build_strategy
from flce.utilities.choice import UTILITIES, find_utility, needs_test

SETTINGS, MODULE = "settings.yaml", "flce_app.py"
MARK = "Written by `flce app`"
"""It is in the first line of each file, and tells them from the user's own."""

PROJECT = """\
[project]
name = "flce-app"
version = "1.0.0"
description = "Values each site's data with flce."
license = "MIT"

[tool.flwr.app]
publisher = "flce"
fab-include = ["flce_app.py", "settings.yaml"]

[tool.flwr.app.components]
serverapp = "flce_app:server"
clientapp = "flce_app:client"

[tool.flwr.app.config]
# Change any of these for one run with --run-config.
sites = $sites
# estimate, compare or "verify RESULT", with any options, which win over settings.yaml.
command = "estimate"
# Where the command runs, on the SuperLink's machine: relative paths, mlflow.db and your own modules are here.
workdir = $workdir
"""

CODE = """\
from pathlib import Path

from flce.pipelines.deployment.flower_apps import client_app, server_app

server = server_app(Path(__file__).with_name("settings.yaml"))
client = client_app()
"""
log = logging.getLogger("flce")


def make_app(values: Values) -> Path:
    """Check the options of `flce app`, write the app and return its folder."""
    app = take(values, AppSettings)
    if app.folder is None or app.sites is None:
        raise InputError("Name the folder and the number of sites, as in: flce app valuation --sites 4")
    settings = {name: value for name, value in values.items() if name not in AppSettings.model_fields}
    _check(settings)
    _write(folder := app.folder.expanduser(), app.sites, settings)
    return folder


def _check(values: Values) -> None:
    """Refuse what can be refused before the sites' columns are known."""
    if take(values, TableSettings).target is None:
        raise InputError("Name the column to predict with --target.")
    test, weighting = values.get("test"), values.get("weighting")
    if weighting not in (None, "rows", "site") or (test and weighting):
        raise InputError("Give either the server's own --test file, or --weighting rows or site.")
    if test and not Path(test).expanduser().is_file():
        log.warning("There is no %s here. The SuperLink's machine must have it when the app runs.", test)
    take(values, LiveSettings)
    take(values, Output)
    take(values, PayoutSettings)
    settings = take(values, Settings)
    model_factory(settings)
    build_strategy(settings)
    if settings.method != "auto":
        Method(settings.method, settings.method_options)
    if settings.utility is not None and not needs_test(settings):
        find_utility(settings.utility)
    elif settings.utility is not None and settings.metric is None:
        choose("utility", str(settings.utility), dict.fromkeys([*TEST_METRICS, *extra_metrics(), *UTILITIES]))


def _write(folder: Path, n_sites: int, settings: Mapping[str, Any]) -> None:
    """Write the app, in place of an earlier one. Any other file stays as it is."""
    workdir = json.dumps(str(Path.cwd()), ensure_ascii=False)  # JSON's strings are also TOML's.
    readme = Template(files(__package__).joinpath("app_readme.md").read_text("utf-8"))
    texts = {
        "pyproject.toml": f"# {MARK}.\n{Template(PROJECT).substitute(sites=n_sites, workdir=workdir)}",
        MODULE: f"# {MARK}.\n{CODE}",
        SETTINGS: f"# {MARK}. These are the options of `flce estimate`.\n{_as_config(settings)}",
        "README.md": f"<!-- {MARK}. -->\n{readme.substitute(sites=n_sites, app=shlex.quote(str(folder)))}",
    }
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the app.")
    for path in (folder / name for name in texts):
        if path.is_symlink() or (path.exists() and not _is_ours(path)):
            raise InputError(f"{path} was not written by flce app. Choose another folder, or move that file.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _is_ours(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes().partition(b"\n")[0]


def _as_config(settings: Mapping[str, Any]) -> str:
    """Write settings so that `read_config` gives them back."""
    config = {}
    for name, value in settings.items():
        option = as_option(name)
        if value in ("", "~", "null"):
            raise InputError(
                f"In {SETTINGS}, {value!r} would set nothing. Give {option} in the command of --run-config."
            )
        if isinstance(value, dict):
            value = {key: _as_typed(entry) for key, entry in value.items()}
        config[option.removeprefix("--")] = list(value) if isinstance(value, tuple) else value
    return yaml.safe_dump(config, allow_unicode=True, sort_keys=False)


def _as_typed(option: Any) -> str:
    return option if isinstance(option, str) and typed(option) == option else json.dumps(option)
