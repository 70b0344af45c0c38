"""A page for each client that shows its own figures, and no other client's.

It leaves out ranks, ties, other sites' test rows, the settings and the flags' evidence, all of which speak of
other clients. It also leaves out the score of all clients together: with a share and a contribution, that
would give the sum of the negative contributions, which is often one client's.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from flce.audit.detectors.catalogue import headlines
from flce.audit.payouts import NOTHING_GAINED, payout_caveat
from flce.audit.stored import STATEMENTS, Audit
from flce.core.digests import digest
from flce.core.errors import choose
from flce.core.fitness import UNFIT
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import places, plain_format
from flce.pipelines.report import words
from flce.pipelines.report.attendance import recorded_attendance, rounds_by_client, runs
from flce.pipelines.report.notices import replay_warnings
from flce.pipelines.report.page import document
from flce.pipelines.report.rendering import render
from flce.pipelines.report.tables import payment_table

FEWEST_OTHERS = 2
DOMINANT_SHARE = 0.9
"""With fewer other clients, or a larger share, a client could work out another's amount from the pot."""
GAIN_IN_DOUBT = (
    "The gain of all clients together cannot be told from zero, so the shares may be due to chance."
)


class Statements:
    def __init__(self, valuation: Valuation, audit: Audit) -> None:
        self._valuation, self._audit = valuation, audit
        table = payment_table(valuation, audit)
        self._rows = {row["client"]: row for row in table.to_dict("records")}
        self._gained, self._margins = bool(table["share"].any()), words.has_margins(valuation)
        attendance = recorded_attendance(valuation, audit)
        self._n_rounds = len(attendance or ())
        self._rounds = rounds_by_client(attendance or {}, self._rows)

    def write(self, folder: Path) -> list[str]:
        """Write all statements into a result's folder, and return their paths from there."""
        (folder / STATEMENTS).mkdir(exist_ok=True)
        paths = statement_paths(self._rows)
        for client, path in paths.items():
            (folder / path).write_text(self.page(client), encoding="utf-8", newline="\n")
        return list(paths.values())

    def page(self, client: str) -> str:
        valuation, audit, figures = self._valuation, self._audit, self._figures(client)
        name, test_set = words.subject(valuation), valuation.test_set
        explain_by = (test_set and test_set["explain_by"]) or "the chosen column"
        parts = {
            "By class: the right answer of the test row": valuation.by_class,
            f"By {explain_by}": valuation.slices,
        }
        body = render(
            "statement.html",
            **figures,
            **words.explanations(valuation, audit),
            subject=None if name and self._names_another(name, client) else name,
            unfit=None if valuation.fit_to_pay else f"{UNFIT} The consortium’s full report says why.",
            warnings=list(self._warnings()),
            flags=[headlines()[flag.kind] for flag in audit.flags_on(client)],
            examined=client in audit.examined,
            parts={title: self._own_parts(table, client) for title, table in parts.items() if table},
            half=(valuation.half_rows or {}).get(client),
            at_own_site=(valuation.by_site or {}).get(client, {}).get(client),
            test_rows=test_set["rows"] if test_set else None,
            rounds=[places(run) for run in runs(self._rounds[client])],
            n_rounds=(len(self._rounds[client]), self._n_rounds),
        )
        annex = render("statement-annex.html", fingerprint=audit.fingerprint)
        return document(f"Statement for {client}", body, annex)

    def figures(self, client: str) -> str:
        """Return the statement's heading and amounts, exactly as they stand there."""
        return render("statement-figures.html", **self._figures(client))

    def _figures(self, client: str) -> dict[str, Any]:
        row, audit = choose("client", client, self._rows), self._audit
        return {
            "row": row,
            "pot": audit.pot and Decimal(audit.pot),
            "currency": audit.currency,
            "held": client in (audit.withheld or {}),
            "margins": self._margins,
            "gained": self._gained,
            "shows_totals": len(self._rows) > FEWEST_OTHERS and row["share"] <= DOMINANT_SHARE,
            "number": plain_format(abs(row["contribution"])).format,
        }

    def _warnings(self) -> Iterator[str]:
        """Yield the warnings that can be put without figures, and count the report's others."""
        valuation, uncertainty = self._valuation, self._valuation.uncertainty
        in_doubt = bool(uncertainty and uncertainty["gain"] and uncertainty["gain"][0] <= 0)
        if not self._gained:
            yield NOTHING_GAINED
        elif in_doubt:
            yield GAIN_IN_DOUBT
        if uncertainty and len(uncertainty["warnings"]) > in_doubt:
            yield "The full report warns that these figures are unsure. Ask the consortium for its warnings."
        yield from filter(None, [payout_caveat(valuation), *replay_warnings(valuation)])

    def _own_parts(self, table: Mapping[str, Mapping[str, float]], client: str) -> list[tuple[str, float]]:
        """Return a client's parts. Those whose labels name other clients are added up under one title."""
        hidden = [label for label in table if label != client and self._names_another(label, client)]
        parts = [(label, figures[client]) for label, figures in table.items() if label not in hidden]
        if hidden:
            parts.append(("All other values", sum(table[label][client] for label in hidden)))
        return parts

    def _names_another(self, text: str, client: str) -> bool:
        """Say whether another client's name stands in a text as whole words, in any letter case."""
        text = text.casefold()
        others = (name.casefold() for name in self._rows if name != client)
        return any(
            name in text and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text) for name in others
        )


def statement_paths(clients: Iterable[str]) -> dict[str, str]:
    """Return a path for each client that is safe and distinct on any system, and says nothing of its rank."""
    stems = {
        client: re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFKC", client))[:40].strip("-")
        for client in clients
    }
    uses = Counter(stem.upper().casefold() for stem in stems.values())
    for client, stem in stems.items():
        if not stem or uses[stem.upper().casefold()] > 1:
            stems[client] = f"{stem}.{digest(client)[:12]}"
    return {client: f"{STATEMENTS}/statement-{stem}.html" for client, stem in stems.items()}
