"""Lightning Trainers that write no files and print nothing."""

import importlib
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch


def fit(
    module: pl.LightningModule,
    steps: Iterable[Any],
    device: torch.device,
    callbacks: Sequence[pl.Callback] = (),
) -> None:
    """Run one pass over `steps` with a new Trainer: a finished one silently trains nothing."""
    # Lightning has two namespaces, and a Trainer accepts only modules of its own.
    lightning = pl if isinstance(module, pl.LightningModule) else importlib.import_module("lightning.pytorch")
    environments = importlib.import_module(f"{lightning.__name__}.plugins.environments")
    with _quiet():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            callbacks=list(callbacks),
            max_epochs=1,
            limit_val_batches=0,
            barebones=True,
            # Under SLURM or MPI, Lightning would take this process for one rank of a distributed run.
            plugins=[environments.LightningEnvironment()],
        )
        try:
            trainer.fit(module, train_dataloaders=steps)
        except SystemExit:
            if trainer.interrupted and not trainer.received_sigterm:  # Lightning turns Ctrl-C into an exit.
                raise KeyboardInterrupt from None
            raise SystemExit(143) from None


@contextmanager
def _quiet() -> Iterator[None]:
    names = "pytorch_lightning", "lightning_fabric", "lightning", "lightning.pytorch", "lightning.fabric"
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="(pytorch_)?lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
