"""Lightning Trainers that write no files and print nothing."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment


def fit(
    module: pl.LightningModule,
    steps: Iterable[Any],
    device: torch.device,
    callbacks: Sequence[pl.Callback] = (),
) -> None:
    """Run one pass over `steps` with a new Trainer: a finished one silently trains nothing."""
    with _quiet():
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            callbacks=list(callbacks),
            max_epochs=1,
            barebones=True,
            # Under SLURM or MPI, Lightning would take this process for one rank of a distributed run.
            plugins=[LightningEnvironment()],
        )
        try:
            trainer.fit(module, train_dataloaders=steps)
        except SystemExit:
            if trainer.interrupted and not trainer.received_sigterm:  # Lightning turns Ctrl-C into an exit.
                raise KeyboardInterrupt from None
            raise SystemExit(143) from None


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
