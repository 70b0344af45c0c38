"""`audit.json`, which lies beside `valuation.json`: the payouts, the flags, and a seal on every number.

A seal is a SHA-256 digest. It shows a change to what cannot be recomputed, such as a timing. Whoever makes a
change can seal it again, but that alters the fingerprint, which is the digest of all the seals.
"""

import hashlib
import json
import unicodedata
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from flce.audit.detectors.detector import Flag
from flce.audit.detectors.findings import Screening
from flce.audit.migrations import upgraded
from flce.audit.model_facts import ModelFacts
from flce.audit.money import parse_money
from flce.audit.payouts import Shares, divide_by_shares, payout_caveat, shares_of
from flce.core.digests import digest, file_digest
from flce.core.errors import InputError
from flce.core.files import refuse_newer_format
from flce.core.game import Profiles
from flce.core.valuation import Valuation
from flce.valuing.saved import to_json

FORMAT = 1
NAME = "audit.json"
STATEMENTS = "statements"
"""The folder of the clients' statements, inside a result's."""
UNSEALED = ("seals", "fingerprint", "files")
FLAGGED, NOT_EXAMINED = "flagged", "not examined"
"""The reasons for which an amount is withheld."""


class Audit(BaseModel):
    """What a result says beyond the valuation. Amounts are decimal strings."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # So that verify can name an amount edited to 81.5.

    format: int = FORMAT
    period: str | None = None
    issued: date | None = None
    """The day, in UTC, on which these amounts were worked out. Earlier releases did not record it."""
    pot: str | None = None
    currency: str | None = None
    payouts: dict[str, str] | None = None
    """What is to be paid now."""
    withhold_flagged: bool = False
    withholds_by_default: bool = False
    """Whether `withhold_flagged` was not asked for. Clients that cannot be examined are then paid."""
    withholding_declined: bool = False
    """Whether the user said that nothing is to be withheld. That also holds for a pot that comes later."""
    withheld: dict[str, str] | None = None
    """With `withhold_flagged`, what each flagged or unexamined client earned. Its payout is then zero."""
    payout_intervals: dict[str, tuple[str, str]] | None = None
    payout_rule: str | None = None
    payout_caveat: str | None = None
    """Set if the figures answer another question than retraining does."""
    requires_gain: bool = True
    """Whether nothing is paid unless all clients together score better than none."""
    withholds_unexamined: bool = True
    """Whether `withhold_flagged` also holds back the amounts of clients that were not examined."""
    marked_if_booked: bool = True
    """Whether a ledger that books this result says so in its folder. Earlier releases did not."""
    screening: Screening | None = None
    """None if flags were switched off."""
    profiles: dict[str, list[Any]] | None = None
    """Kept only for the methods that read them."""
    attendance: dict[int, list[str]] | None = None
    """For a recording, who took part in each round that was valued."""
    warnings: list[str] | None = None
    """What flce warned of while it valued. None if the valuation was made apart from its audit."""
    model: ModelFacts | None = None
    """None if no joint model was wanted."""
    page: str | None = None
    """The digest of the report, with zeros in place of the fingerprint that it prints."""
    seals: dict[str, dict[str, str]] = {}
    """By file, and then by field or column."""
    fingerprint: str = ""
    files: dict[str, str] = {}
    """The digests of the other files. The fingerprint leaves them out: a workbook holds the time."""

    @property
    def flags(self) -> list[Flag] | None:
        """None if no client was examined or flagged."""
        screening = self.screening
        return screening.flags if screening and (screening.examined or screening.flags) else None

    @property
    def withheld_because(self) -> dict[str, str]:
        """The reason for each amount that is withheld."""
        flagged = {flag.client for flag in self.flags or ()}
        return {client: FLAGGED if client in flagged else NOT_EXAMINED for client in self.withheld or ()}

    @property
    def withheld_unexamined(self) -> list[str]:
        return [client for client, reason in self.withheld_because.items() if reason == NOT_EXAMINED]

    @property
    def paid_unexamined(self) -> list[str]:
        """The clients that an earlier release paid unexamined, although it was asked to withhold."""
        cleared = {*self.examined, *(self.withheld or ())}
        was_asked = self.withhold_flagged and not self.withholds_by_default
        return [client for client in self.payouts or () if was_asked and client not in cleared]

    @property
    def examined(self) -> list[str]:
        return self.screening.examined if self.screening else []

    def shares(self, valuation: Valuation) -> Shares:
        return shares_of(valuation, requires_gain=self.requires_gain)

    def flags_on(self, client: str) -> list[Flag]:
        return [flag for flag in self.flags or () if flag.client == client]

    def with_payouts(self, valuation: Valuation, pot: object) -> "Audit":
        """Return this audit with the division of a pot. One that names no currency keeps the audit's."""
        money = parse_money(pot)
        clients = valuation.contributions.keys()
        examined = self.examined if self.withholds_unexamined else clients
        cleared = set(examined) - {flag.client for flag in self.flags or ()}
        held = clients - cleared if self.withhold_flagged else set()
        division = divide_by_shares(self.shares(valuation), money, held).to_dict()
        division["currency"] = money.currency or self.currency
        division["withheld"] = division["withheld"] if self.withhold_flagged else None
        return Audit.model_validate(dict(self) | division | {"payout_caveat": payout_caveat(valuation)})

    def sealing(self, valuation: Valuation, folder: Path) -> "Audit":
        """Return this audit with seals on itself and on the valuation that is saved in `folder`."""
        seals = _seals(valuation, folder, self.model_dump(mode="json"))
        return self.model_copy(update={"seals": seals, "fingerprint": digest(seals)})

    def client_profiles(self) -> Profiles | None:
        return Profiles(**{k: np.array(v) for k, v in self.profiles.items()}) if self.profiles else None

    def summary(self) -> dict[str, Any]:
        """Return the keys that `--json` prints."""
        plain = self.model_dump(mode="json")
        money = ("pot", "currency", "payouts", "withheld", "payout_intervals", "payout_rule", "payout_caveat")
        return {name: plain[name] for name in ("period", "issued", *money)} | {
            "flags": self.screening and plain["screening"]["flags"],
            "flags_checked": self.flags is not None,
            "examined": self.examined,
            "withheld_because": None if self.withheld is None else self.withheld_because,
            "model": plain["model"],
            "fingerprint": self.fingerprint or None,
        }


def save_audit(audit: Audit, folder: Path, files: list[str]) -> None:
    """Write the audit, adding the digests of some of the folder's files."""
    digests = {**audit.files, **{name: file_digest(folder / name) for name in files}}
    (folder / NAME).write_text(to_json(audit.model_dump(mode="json") | {"files": digests}), encoding="utf-8")


def load_audit(folder: Path) -> Audit | None:
    """Return None for a valuation that was saved without one, as `save_valuation` does."""
    if not (folder / NAME).exists():
        return None
    try:
        saved = json.loads((folder / NAME).read_bytes())
        refuse_newer_format(f"{NAME} in {folder}", saved["format"], FORMAT)
        return Audit.model_validate(upgraded(saved, folder))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{NAME} in {folder} is damaged ({cause}). Get a new copy of the result.") from None


def changed_parts(audit: Audit, valuation: Valuation, folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the file and name of each field or column that has changed since the audit was saved."""
    now = _seals(valuation, folder, json.loads((folder / NAME).read_bytes()))
    for file, seals in now.items():
        stated = audit.seals.get(file, {})
        yield from ((file, part) for part in {**stated, **seals} if stated.get(part) != seals.get(part))


def broken_seals(audit: Audit, valuation: Valuation, folder: Path) -> Iterator[str]:
    """Describe each seal that no longer holds."""
    for file, part in changed_parts(audit, valuation, folder):
        yield f"{file}: {part} has changed since it was sealed."
    if audit.fingerprint != digest(audit.seals):
        yield f"{NAME}: the fingerprint is not that of the seals."


def changed_files(audit: Audit, folder: Path) -> Iterator[str]:
    """Name the other files that are missing or have changed. Statements may be moved out, to be sent."""
    paths = [*folder.iterdir(), *folder.glob(f"{STATEMENTS}/*")]
    present = {name_in(folder, path): path for path in paths if path.is_file()}
    for name, stated in audit.files.items():
        if name in present and file_digest(present[name]) != stated:
            yield f"{name} has changed since it was sealed."
        elif name not in present and not name.startswith(f"{STATEMENTS}/"):
            yield f"{name} is missing."
    yield from audit.model.changed_files(folder) if audit.model else ()


def name_in(folder: Path, path: Path) -> str:
    """Return a file's name as an audit spells it, whatever the system does with accents and slashes."""
    return unicodedata.normalize("NFC", path.relative_to(folder).as_posix())


def _seals(valuation: Valuation, folder: Path, audit: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Seal values, not bytes, so that saving a file again with other spacing is no change."""
    record, saved = valuation.record, json.loads((folder / "valuation.json").read_bytes())
    by_name = record.coalitions[:, np.argsort(np.array(valuation.players, dtype=object))]
    columns = {"members": np.packbits(by_name, axis=1)}
    columns |= {name: np.asarray(column, dtype="<f8") for name, column in record.columns.items()}
    return {
        "valuation.json": {name: digest(value) for name, value in saved.items()},
        "utilities.parquet": {name: hashlib.sha256(a.tobytes()).hexdigest() for name, a in columns.items()},
        NAME: {name: digest(value) for name, value in audit.items() if name not in UNSEALED},
    }
