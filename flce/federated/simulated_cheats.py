"""What simulated cheats send in place of honest updates. `flce/data/cheats.py` describes each kind."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.data.cheats import LIVE_ONLY
from flce.data.federation import Samples
from flce.federated.draws import Draws
from flce.training.job import Job


class Cheaters:
    """Alters the updates of those clients that cheat.

    Among pooled clients, what a cheat sends depends only on the members of its coalition, as the cache
    requires. The cheats that only a live client can make are acted out in `flce/live`.
    """

    def __init__(self, job: Job, clients: Sequence[Samples], draws: Draws) -> None:
        self._job, self._draws = job, draws
        self.cheats = {i: rows.cheat for i, rows in enumerate(clients) if rows.cheat}
        self.idle = [i for i, cheat in self.cheats.items() if not cheat.trains]
        """The positions of the cheats that do not train."""
        kinds = {cheat.kind for cheat in self.cheats.values()}
        if len(clients) > 1 and kinds & {*LIVE_ONLY}:
            raise InputError("Only a live client can make this attack. Add --live local.")
        if "echo" in kinds and job.training.client_fraction < 1:
            raise InputError(
                "A client that echoes the last global step must see every round. Leave out --client-fraction."
            )
        self._echoes = "echo" in kinds
        self._largest_first = sorted(range(len(clients)), key=lambda i: (-len(clients[i]), clients[i].digest))
        self._sent: dict[int, dict[bytes, list[Tensor]]] = {}
        """The models of the latest rounds, by round and then by who was sent them."""

    def alter(
        self, updates: Tensor, params: Tensor, members: np.ndarray, trainers: np.ndarray, number: int
    ) -> None:
        """Change updates (coalitions, clients, params) in place. `trainers` are the members that trained."""
        n_trainable = self._job.n_trainable
        trainable = updates[..., :n_trainable]
        steps = self._last_steps(params[:, :n_trainable], members, number) if self._echoes else None
        copied = self._victims_updates(updates, trainers)
        for client, cheat in self.cheats.items():
            rows = np.flatnonzero(members[:, client])
            if cheat.kind == "scale":
                trainable[rows, client] *= cheat.strength
            elif cheat.kind == "echo" and steps is not None:
                trainable[rows, client] = cheat.strength * steps[rows]
            elif cheat.kind == "copy":
                updates[rows, client] = copied[rows]
                trainable[rows, client] *= cheat.strength
        self._disguise(trainable, members, number)

    def _victims_updates(self, updates: Tensor, trainers: np.ndarray) -> Tensor:
        """Return the update of each coalition's largest member that trained, or zeros if none did."""
        victims = np.array(self._largest_first)[trainers[:, self._largest_first].argmax(axis=1)]
        return updates[np.arange(len(updates)), victims]

    def _last_steps(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        """Return each model minus its predecessor, or zeros in the first round.

        The predecessor is the model that the same members were sent a round earlier. A live client does not
        know the members, and takes the nearest of the models that it was sent.
        """
        self._sent = {n: models for n, models in self._sent.items() if abs(n - number) <= 1}
        before, now = self._sent.get(number - 1, {}), self._sent.setdefault(number, defaultdict(list))
        steps = torch.zeros_like(params)
        for row, model in enumerate(params.clone()):
            key = members[row].tobytes()
            now[key].append(model)
            if key in before:
                differences = model - torch.stack(before[key][-1:] if members.shape[1] > 1 else before[key])
                steps[row] = differences[differences.norm(dim=1).argmin()]
        return steps

    def _disguise(self, updates: Tensor, members: np.ndarray, number: int) -> None:
        noisy = np.zeros(members.shape[1], dtype=bool)
        noisy[[client for client, cheat in self.cheats.items() if cheat.noise]] = True
        size = updates.shape[2]
        for rows, client, rng in self._draws.each(b"disguise", members & noisy, number):
            direction = updates.new_tensor(rng.standard_normal(size) / np.sqrt(size))
            lengths = updates[rows, client].norm(dim=1, keepdim=True)
            updates[rows, client] += self.cheats[client].noise * lengths * direction
