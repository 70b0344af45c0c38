"""Lightning Trainers that write no files and print nothing."""

import importlib
import logging
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import pytorch_lightning as pl
import torch

_LOGGERS = "pytorch_lightning", "lightning_fabric", "lightning", "lightning.pytorch", "lightning.fabric"
_lock = threading.Lock()


class StepNumbers:
    """Batches that are made one by one, and whose number is known: schedulers ask the Trainer for it."""

    def __init__(self, batches: Iterable[Any], count: int) -> None:
        self._batches, self._count = batches, count

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)

    def __len__(self) -> int:
        return self._count


def fit(
    module: pl.LightningModule,
    steps: StepNumbers,
    device: torch.device,
    callbacks: Sequence[pl.Callback] = (),
) -> None:
    """Run one pass over `steps` with a new Trainer: a finished one silently trains nothing."""
    # Under manual optimisation a batch may count as several steps, and a limit would end the pass early.
    max_steps = len(steps) if module.automatic_optimization else -1
    # Lightning has two namespaces, and a Trainer accepts only modules of its own.
    namespace = "pytorch_lightning" if isinstance(module, pl.LightningModule) else "lightning.pytorch"
    with _quiet:
        trainer = _make_trainer(namespace, device, callbacks, max_steps)
        try:
            trainer.fit(module, train_dataloaders=steps)
        except SystemExit:
            if trainer.interrupted and not trainer.received_sigterm:  # Lightning turns Ctrl-C into an exit.
                raise KeyboardInterrupt from None
            raise SystemExit(143) from None


def _make_trainer(
    namespace: str, device: torch.device, callbacks: Sequence[pl.Callback], max_steps: int
) -> pl.Trainer:
    environments = importlib.import_module(f"{namespace}.plugins.environments")
    connector = importlib.import_module(f"{namespace}.trainer.connectors.callback_connector")
    # Plug-ins' callbacks are meant for the user's own Trainers, and the search for them reads every installed
    # package's metadata, which takes longer than many a training. Lightning has no setting against it.
    with _lock, patch.object(connector, "_load_external_callbacks", lambda _: [], create=True):
        return importlib.import_module(namespace).Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            callbacks=list(callbacks),
            max_epochs=1,
            max_steps=max_steps,
            limit_val_batches=0,
            barebones=True,
            # Under SLURM or MPI, Lightning would take this process for one rank of a distributed run.
            plugins=[environments.LightningEnvironment()],
        )


class _Quiet:
    """Silences Lightning from the first entry to the last exit: fits nest, and run in several threads."""

    def __init__(self) -> None:
        self._fits = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with _lock:
            self._fits += 1
            if self._fits == 1:
                self._undo.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module="(pytorch_)?lightning")
                loggers = [logging.getLogger(name) for name in _LOGGERS]
                self._undo.callback(_set_levels, {logger: logger.level for logger in loggers})
                _set_levels(dict.fromkeys(loggers, logging.ERROR))

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._fits -= 1
            if self._fits == 0:
                self._undo.close()


def _set_levels(levels: dict[logging.Logger, int]) -> None:
    for logger, level in levels.items():
        logger.level = level
    logger.setLevel(level)  # It resets every logger's cache, which is slow, and needed only once.


_quiet = _Quiet()
