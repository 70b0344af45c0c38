"""Measuring the lengths of updates. `lengths.py` judges them."""

import numpy as np

from flce.audit.detectors.lengths import LEAST_CLIENTS, Lengths
from flce.rounds.history import History, Round
from flce.rounds.trained import TrainedHistory
from flce.training.job import Job


class LengthReader:
    """Keeps five numbers for each client and round."""

    def __init__(self, history: History) -> None:
        self._history, self._rounds = history, list[np.ndarray]()

    def read(self, round_: Round) -> None:
        updates = self._history.trainable(round_.updates)
        lowest, highest = updates.aminmax(dim=1)
        length, largest = updates.norm(dim=1).cpu().numpy(), highest.maximum(-lowest).cpu().numpy()
        sent = round_.present & (length > 0)
        numbers = np.full((5, len(sent)), np.nan, np.float32)
        numbers[:2, sent] = length[sent], largest[sent]
        if sent.sum() >= LEAST_CLIENTS:
            sizes = numbers[:2, sent]
            plain, per_row = (
                s / np.median(s, axis=1, keepdims=True) for s in (sizes, sizes / round_.weights[sent])
            )
            numbers[2:, sent] = plain[0], per_row[0], np.minimum(plain[1], per_row[1])
        self._rounds.append(numbers)

    def result(self) -> Lengths:
        """Return the measures, with the clients in the order of their names."""
        history, by_round = self._history, np.stack(self._rounds, axis=1)
        length, largest = by_round[:2]
        usual_change, *relative = np.ma.median(np.ma.masked_invalid(by_round[1:]), axis=1).filled(np.nan)
        is_clipped = np.sum(length > (1 - 1e-5) * np.fmax.reduce(length), axis=0) > 1
        most_change = np.where(is_clipped, np.nan, np.fmax.reduce(largest))
        plan = np.full((3, len(history.clients)), np.nan)
        if isinstance(history, TrainedHistory) and _sends_whole_steps(history.client_group.job):
            training, rows = history.client_group.job.training, history.client_group.sizes[history.order]
            plan[:2], plan[2] = (
                (rows, np.ceil(rows / training.batch_size) * training.local_epochs),
                training.lr,
            )
        order = [history.clients.index(client) for client in sorted(history.clients)]
        return Lengths(*np.array([*relative, usual_change, most_change, *plan])[:, order])


def _sends_whole_steps(job: Job) -> bool:
    return not (job.strategy.partial_work or job.training.clip_norm)
