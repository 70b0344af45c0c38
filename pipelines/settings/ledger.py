"""The options of `flce ledger`."""

from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated


class LedgerFile(Validated):
    ledger: Path = Field(Path("ledger.jsonl"), description="The ledger's file; by default ledger.jsonl.")


class PeriodName(Validated):
    period: str | None = Field(None, description="The period's name, such as 2026-Q1.")


class Deciding(Validated):
    client: str | None = Field(None, description="The client whose amount is withheld.")
    amount: str | float | None = Field(None, description="A part of the withheld amount; by default all.")
    reason: str | None = Field(None, max_length=1_000, description="Why, for the record.")


class Exporting(Validated):
    output: Path = Field(Path(), description="The folder to write to; by default the working folder.")


class Checking(Validated):
    fingerprint: str | None = Field(None, description="An entry's fingerprint that you kept elsewhere.")
    result: tuple[str, ...] = Field((), description="A period's folder or run, to compare. Repeat for more.")
