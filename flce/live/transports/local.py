"""A live federation of files on this machine, each of which only its own client's process opens."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from flce.core.errors import InputError, choose
from flce.data.load.settings import DataSettings
from flce.data.read.files import check_test_order, client_names
from flce.live.protocol.settings import SitePolicy
from flce.live.site.simulated_attacks import SiteAttack
from flce.live.site.site import Site
from flce.live.transports.processes import LocalProcesses
from flce.training.execution import Execution


def local_clients(
    data: DataSettings, options: Mapping[str, Any], execution: Execution, allow_model: Sequence[str] = ()
) -> LocalProcesses:
    """Name clients after their files. `options` are those of `SitePolicy`, and `log` is a folder here."""
    if len(files := data.data) < 2:
        raise InputError("--live local needs a file for each client. Give --data once for each.")
    names = client_names(files)
    check_test_order(files, data.client_test)
    # The limits are those of `flce join`, so that a rehearsal pays what the real run will.
    trusting = {"share_errors": True, "allow_model": allow_model, "allow_encoder": data.encoder or ()}
    policy = SitePolicy.parse(trusting | {name.replace("-", "_"): value for name, value in options.items()})
    if policy.log:
        policy.log.mkdir(parents=True, exist_ok=True)
    execution = execution.replace(threads=max(1, (execution.threads or os.cpu_count() or 1) // len(files)))
    sites: dict[str, Callable[[], Site]] = {}
    attacks = _attacks(data, names)
    for name, file, test in zip_longest(names, files, data.client_test):
        own = policy.replace(log=policy.log / f"{name}.jsonl") if policy.log else policy
        sites[name] = partial(Site, file, own, execution, plan=None, test=test, attack=attacks.get(name))
    return LocalProcesses(sites)


def _attacks(data: DataSettings, names: Sequence[str]) -> dict[str, SiteAttack]:
    if data.attack is None:
        return {}
    if (count := data.attackers or 1) > len(names):
        raise InputError(f"{count} of {len(names)} clients cannot attack. Choose fewer.")
    for name in data.attacker:
        choose("client", name, dict.fromkeys(names))
    return dict.fromkeys(data.attacker or names[:count], SiteAttack(data.attack, data.attack_ratio))
