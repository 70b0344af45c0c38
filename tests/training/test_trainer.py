import logging
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.connectors import callback_connector

from flce.training.trainer import StepNumbers, fit

CPU = torch.device("cpu")


class Calls(pl.LightningModule):
    """Each batch is a function, and a step calls it."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def configure_optimizers(self):
        return None

    def training_step(self, function):
        function()


def test_overlapping_fits_are_silent_and_leave_logging_as_it_was(capfd, recwarn):
    log, entered, first_done = logging.getLogger("pytorch_lightning"), threading.Barrier(2), threading.Event()
    level, filters, levels_within = log.level, list(warnings.filters), []
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, Calls(), iter([lambda: entered.wait(30)]), CPU)
        steps = [
            lambda: entered.wait(30),
            lambda: first_done.wait(30),
            lambda: levels_within.append(log.level),
        ]
        second = pool.submit(fit, Calls(), iter(steps), CPU)
        first.result()
        first_done.set()
        second.result()
    assert levels_within == [logging.ERROR]
    assert (log.level, warnings.filters) == (level, filters)
    assert capfd.readouterr() == ("", "") and not recwarn and not list(Path().iterdir())


def test_plug_ins_callbacks_reach_only_the_users_own_trainers(monkeypatch):
    searches = []
    monkeypatch.setattr(
        callback_connector, "_load_external_callbacks", lambda group: searches.append(group) or []
    )
    fit(Calls(), StepNumbers([int], 1), CPU)
    assert not searches
    pl.Trainer(barebones=True, accelerator="cpu")
    assert searches


def test_ctrl_c_stays_a_keyboard_interrupt():
    def interrupt():
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(Calls(), StepNumbers([interrupt], 1), CPU)
    assert signal.getsignal(signal.SIGINT) is handler
