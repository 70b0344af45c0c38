"""Opening a live federation, as the command line and Python both do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flce.core.errors import InputError
from flce.core.settings import take
from flce.core.text import as_option
from flce.data.attacks.settings import AttackSettings
from flce.data.load.settings import DataSettings
from flce.data.settings import FederationSettings, PartitionSettings, TableSettings
from flce.live.membership.consortium import Consortium
from flce.live.protocol.settings import LiveSettings
from flce.live.protocol.transport import Transport
from flce.live.server.clients import LiveClients
from flce.live.server.federation import LiveFederation
from flce.live.transports.flower_version import require_flower
from flce.live.transports.local import local_clients
from flce.sources.open import clients_of
from flce.training.execution import Execution

POOLED_ONLY = ("dataset", "client_column", *PartitionSettings.model_fields)
LOCAL_ONLY = ("data", "client_test", "site_options", *AttackSettings.model_fields)

clients_of.register(LiveFederation, LiveClients)


def open_live(
    values: Mapping[str, Any],
    transport: Transport | None = None,
    *,
    seed: int = 0,
    hold_out: bool = True,
    allow_model: Sequence[str] = (),
) -> LiveFederation:
    """Meet the sites of a consortium or of a transport, or else start a process for each file in `data`.

    `values` holds fields of `DataSettings`, `LiveSettings` and `Execution`; others are left alone.
    """
    refused = (*POOLED_ONLY, *(LOCAL_ONLY if transport or values.get("live") == "flower" else ()))
    for name in (name for name in refused if values.get(name)):
        raise InputError(
            f"{as_option(name)} does not apply to live clients, which read their own files. Leave it out."
        )
    live, test, client_test = take(values, LiveSettings), values.get("test"), bool(values.get("client_test"))
    settings = take(values, FederationSettings)
    hold_out = hold_out or client_test
    settings.check_live(shared_test=bool(test), client_tests=client_test, needs_test=hold_out)
    if transport is None and live.live == "flower":
        transport = serve_sites(live)
    if transport is None:
        transport = local_clients(
            take(values, DataSettings), live.site_options, take(values, Execution), allow_model
        )
    test = Path(test).expanduser() if test else None
    return LiveFederation(
        transport, settings, live, test=test, hold_out=hold_out, seed=seed, has_test_files=client_test
    )


def serve_sites(live: LiveSettings) -> Transport:
    """People may take hours to join, so only a timeout that the user gave limits the first wait."""
    consortium = Consortium(live.consortium)
    require_flower()
    from flce.live.transports.served import ServedSites

    return ServedSites(consortium, live.given().get("timeout"))


def connect(
    files: Sequence[str | Path],
    *,
    target: str | None = None,
    test: str | Path | None = None,
    hold_out: bool = True,
    seed: int = 0,
    allow_model: str | Sequence[str] = (),
    **options: Any,
) -> LiveFederation:
    """Start a process for each client's file, as `--live local` does, and return the federation to value.

    Use it in a `with` block. `allow_model` names the models of your own that clients may train. The other
    options are those of `load_table` that say how to read a file and hold rows out, and `client_test`,
    `timeout`, `site_options`, `separate_groups`, `attack` with its options, `engine`, `device` and `threads`,
    as on the command line.
    """
    known = {*TableSettings.model_fields, *LOCAL_ONLY, "weighting", "folds", "encoding_from"} - {"data"}
    known |= {"timeout", "separate_groups", "engine", "device", "threads"}
    for name in sorted(options.keys() - known):
        raise InputError(f"connect has no option {name!r}. Its docstring lists them.")
    allowed = [allow_model] if isinstance(allow_model, str) else allow_model
    values = {**options, "data": files, "target": target, "test": test}
    return open_live(values, seed=seed, hold_out=hold_out, allow_model=allowed)
