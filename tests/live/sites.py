"""Clients' files, and a transport whose sites run in this process and can be made to misbehave."""

from pathlib import Path

import numpy as np
import pandas as pd

from flce.live.connect import open_live
from flce.live.protocol.settings import SitePolicy
from flce.live.protocol.transport import Transport
from flce.live.site.site import Site
from flce.training.execution import Execution

SIZES = {"north": 150, "south": 90, "east": 60}


def write_files(task="binary", sizes=SIZES, seed=0):
    """Write a file for each client, with numbers, a gap, labels and a name that must never leave it."""
    rng, files = np.random.default_rng(seed), []
    for shift, (name, rows) in enumerate(sizes.items()):
        dose, age, ward = (
            rng.normal(shift / 3, 1, rows),
            rng.integers(20, 90, rows),
            rng.choice([*"abc"], rows),
        )
        signal = dose + (age - 55) / 30 + (ward == "a") + rng.normal(0, 0.5, rows)
        target = {
            "binary": np.where(signal > 0.5, "ill", "well"),
            "multiclass": np.array(["low", "middle", "high"])[np.digitize(signal, [-0.2, 1.1])],
            "regression": (10 * signal).round(2),
        }[task]
        patients = [f"Secret {name} {row}" for row in range(rows)]
        table = pd.DataFrame(
            {"patient": patients, "dose": dose.round(3), "age": age, "ward": ward, "y": target}
        )
        table.loc[3, "dose"] = None
        table.to_csv(path := Path(f"{name}.csv"), index=False)
        files.append(path)
    return files


def make_site(path, attack=None, plan=None, **policy):
    policy = SitePolicy.parse({"min_label_rows": 1, "min_part_rows": 1, "share_groups": True, **policy})
    return Site(Path(path), policy, Execution(threads=1, device="cpu"), plan=plan, attack=attack)


class InProcess(Transport):
    """`meddle(name, request, reply)` may return something else in place of a reply."""

    def __init__(self, sites, meddle=None):
        self.sites, self.meddle = {site.file.path.stem: site for site in sites}, meddle
        self.messages = []

    def names(self):
        return list(self.sites)

    def exchange(self, requests, timeout, most_bytes):
        replies = {}
        for name, request in requests.items():
            reply = self.sites[name].answer(request)
            self.messages.append((name, request, reply))
            replies[name] = (self.meddle and self.meddle(name, request, reply)) or reply
        return replies


def meet(files, policies=None, meddle=None, hold_out=True, seed=0, **values):
    """Return a live federation of sites in this process. `policies` are by client."""
    sites = [make_site(path, **(policies or {}).get(path.stem, {})) for path in files]
    return open_live(
        {"target": "y", "timeout": 0.2, **values}, InProcess(sites, meddle), hold_out=hold_out, seed=seed
    )
