"""A site's command: check what it was given, and then answer the SuperLink."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from flce.core.errors import InputError, choose
from flce.core.user_code import resolve
from flce.data.read.files import client_names
from flce.data.settings import TableSettings
from flce.engines.catalogue import ENGINES
from flce.live.protocol.settings import SitePolicy
from flce.live.site.site import Site
from flce.pipelines.deployment.settings import Joining, SiteFiles
from flce.pipelines.settings.values import Values, take
from flce.training.execution import Execution

log = logging.getLogger("flce")


def run_site(values: Values) -> NoReturn:
    joining = take(values, Joining)
    if joining.superlink is None:
        raise InputError("Give the address of the operator's SuperLink with --superlink HOST:PORT.")
    if find_spec("flwr") is None:
        raise InputError('flce join needs Flower. Install it with: pip install "flce[flower]"')
    # Flower reads these as it is imported.
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
    from flce.live.transports.flower_node import Node

    node = Node(
        joining.superlink,
        insecure=joining.insecure,
        root_certificates=_readable("--root-certificates", joining.root_certificates),
        private_key=_readable("--private-key", joining.private_key),
    )
    site = open_site(values)
    if joining.insecure:
        log.warning("Without TLS, anyone on the network can read the messages or pose as the SuperLink.")
    node.serve(site.answer)


def open_site(values: Values) -> Site:
    """Refuse now whatever would otherwise stop a run that every other site is waiting in."""
    files, policy, execution = take(values, SiteFiles), take(values, SitePolicy), take(values, Execution)
    reading = {name: value for name, value in take(values, TableSettings).given().items() if name != "target"}
    embeds = bool(policy.allow_encoder or reading.get("encoder"))
    data, test = _readable("--data", files.data, embeds), _readable("--test", files.test, embeds)
    if data is None:
        raise InputError("Name this site's file with --data.")
    choose("engine", execution.engine, {"auto": "", **ENGINES})
    for model in policy.allow_model:
        resolve("model", model)
    name = files.name or client_names([data])[0]
    sent = (policy.log or Path(f"{data.stem}.sent.jsonl")).expanduser()
    if sent.exists() and any(sent.samefile(file) for file in (data, test) if file):
        raise InputError(f"--log {sent} is this site's data. Name another file.")
    try:
        sent.open("a").close()
    except OSError as error:
        raise InputError(f"Cannot write to {sent}: {error.strerror}. Name another file with --log.") from None
    log.info("Site %r reads %s, and logs all that it sends in %s.", name, data, sent)
    return Site(name, data, policy.replace(log=sent), execution, test=test, reading=reading)


def _readable(option: str, path: Path | None, may_be_folder: bool = False) -> Path | None:
    if path is not None:
        try:
            if (path := path.expanduser()).is_dir() and may_be_folder:
                next(path.iterdir(), None)  # A folder of images.
            else:
                path.open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot read {option} {path}: {error.strerror}.") from None
    return path
