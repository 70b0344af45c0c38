"""A page for each client, from which no other client's figures follow.

It leaves out ranks, ties, others' test rows and the settings, all of which speak of other clients. It
also keeps two totals from the reader wherever a subtraction would give one client's figure: the pot, and the
sum of all contributions.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from flce.audit.detectors.catalogue import headlines
from flce.audit.detectors.detector import Flag
from flce.audit.payouts import NOTHING_GAINED, payout_caveat
from flce.audit.stored import STATEMENTS, Audit
from flce.core.errors import choose
from flce.core.fitness import UNFIT
from flce.core.valuation import Valuation
from flce.data.name_order import as_words
from flce.pipelines.outputs.formats import places, plain_format
from flce.pipelines.report import words
from flce.pipelines.report.attendance import recorded_attendance, rounds_by_client, runs
from flce.pipelines.report.notices import replay_warnings
from flce.pipelines.report.page import document
from flce.pipelines.report.rendering import render
from flce.pipelines.report.statement_names import statement_names
from flce.pipelines.report.tables import payment_table

FEWEST_OTHERS = 2
DOMINANT_SHARE = 0.9
"""With fewer other clients, or a larger share, a client could work out another's amount from the pot."""
FIXED_TOTALS = (0.5, 1, 100)
"""What the contributions add up to under methods and utilities that scale them, whatever the data."""
OWN_EVIDENCE = (
    "{shared:,.0f} of your {rows:,.0f} distinct rows were found there. Chance explains about {chance:,.0f}.",
    "{repeats:,.0f} of your {rows:,.0f} rows are copies of your other rows.",
    "In {columns:,.0f} columns, your means are far closer to that client’s than different rows would give.",
    "A model that learnt from other clients puts only {judged:.0%} of pairs of your own rows in the right "
    "order.",
    "A model of your data alone puts {alone:.0%} of pairs of test cases in the right order, and a guess 50%.",
    "With your update added, the model puts {forward:.0%} of pairs of test cases in the right order. With it "
    "subtracted, {backward:.0%}.",
    "You sent the model back unchanged in {unchanged_rounds:,.0f} of your {rounds:,.0f} rounds.",
    "The directions matched in {matched_rounds:,.0f} of {rounds:,.0f} rounds.",
    "The cosine between the two is {cosine:.4f}.",
    "What is new in your updates lines up from round to round only {structure:.1f} times as well as chance.",
    "In a typical round, your update is {relative:,.1f} times as long as is usual.",
    "Your updates moved a weight by {change:.3g}, where training on your rows allows {allowed:.3g}.",
    "Your updates moved a model {erased:.0%} of the way to a permuted copy of it, which training never does.",
    "You reported {model:.4g} for a model, and {permuted:.4g} for a copy that gives the same outputs.",
    "Your data was added to {coalitions:,.0f} coalitions, and hardly ever raised the score.",
)
"""A flag's full evidence can name or measure others. A statement has each of these whose numbers it holds."""
GAIN_IN_DOUBT = (
    "The gain of all clients together cannot be told from zero, so the shares may be due to chance."
)


class Statements:
    def __init__(self, valuation: Valuation, audit: Audit) -> None:
        self._valuation, self._audit = valuation, audit
        table = payment_table(valuation, audit)
        self._rows = {row["client"]: row for row in table.to_dict("records")}
        self._files = statement_names(self._rows, audit)
        self.paths = {client: f"{STATEMENTS}/{name}" for client, name in self._files.items()}
        """Each client's file, from the result's folder."""
        self._gained, self._margins = bool(table["share"].any()), words.has_margins(valuation)
        attendance = recorded_attendance(valuation, audit)
        self._n_rounds = len(attendance or ())
        self._rounds = rounds_by_client(attendance or {}, self._rows)
        owned = valuation.settings.get("owners") or {}
        self._names = {client: {client, *owned.get(client, ())} for client in self._rows}
        self._words = [(client, as_words(name)) for client, names in self._names.items() for name in names]
        by_shares = valuation.settings["method_options"].get("combine") == "shares"
        total = sum(valuation.contributions.values())
        self._has_fixed_total = by_shares or any(math.isclose(total, t, rel_tol=1e-5) for t in FIXED_TOTALS)

    def write(self, folder: Path) -> list[str]:
        """Write all statements into a result's folder, and return their paths from there."""
        (folder / STATEMENTS).mkdir(exist_ok=True)
        for client, path in self.paths.items():
            (folder / path).write_text(self.page(client), encoding="utf-8", newline="\n")
        return list(self.paths.values())

    def page(self, client: str) -> str:
        valuation, audit, figures = self._valuation, self._audit, self._figures(client)
        name, test_set = words.subject(valuation), valuation.test_set
        explain_by = (test_set and test_set["explain_by"]) or "the chosen column"
        by_client = explain_by == valuation.settings.get("client_column")
        parts = {
            "By class: the right answer of the test row": self._own_parts(valuation.by_class or {}, client),
            f"By {explain_by}": self._own_parts(valuation.slices or {}, client, by_client=by_client),
        }
        body = render(
            "statement.html",
            **figures,
            **words.explanations(valuation, audit),
            subject=None if name and self._names_another(name, client) else name,
            unfit=None if valuation.fit_to_pay else f"{UNFIT} The consortium’s full report says why.",
            warnings=list(self._warnings()),
            flags=[(headlines()[flag.kind], _own_evidence(flag)) for flag in audit.flags_on(client)],
            examined=client in audit.examined,
            parts={title: own for title, own in parts.items() if own},
            gain=(gain := (valuation.gain_over_alone or {}).get(client)),
            own_scores=(valuation.alone_and_together or {}).get(client),
            more=(valuation.more_data or {}).get(client),
            score_number=plain_format(max(map(abs, gain or [figures["row"]["contribution"]]))).format,
            at_own_site=(valuation.by_site or {}).get(client, {}).get(client),
            test_rows=test_set["rows"] if test_set else None,
            rounds=[places(run) for run in runs(self._rounds[client])],
            n_rounds=(len(self._rounds[client]), self._n_rounds),
        )
        annex = render("statement-annex.html", fingerprint=audit.fingerprint, file=self._files[client])
        title = f"Statement for {client}" + (f", {audit.period}" if audit.period else "")
        return document(title, body, annex)

    def figures(self, client: str) -> str:
        """Return the statement's heading and amounts, exactly as they stand there."""
        return render("statement-figures.html", **self._figures(client))

    def _figures(self, client: str) -> dict[str, Any]:
        row, audit = choose("client", client, self._rows), self._audit
        return {
            "row": row,
            "period": audit.period,
            "issued": audit.issued,
            "pot": audit.pot and Decimal(audit.pot),
            "currency": audit.currency,
            "held": bool(row.get("withheld")),
            "margins": self._margins,
            "gained": self._gained,
            "shows_totals": len(self._rows) > FEWEST_OTHERS and row["share"] <= DOMINANT_SHARE,
            "shows_contribution": not self._has_fixed_total,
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

    def _own_parts(
        self, table: Mapping[str, Mapping[str, float]], client: str, *, by_client: bool = False
    ) -> list[tuple[str, float]]:
        """Return a client's parts. Those whose labels stand for other clients are added up."""
        foreign = [label for label in table if label not in self._names[client]]
        hidden = [label for label in foreign if by_client or self._names_another(label, client)]
        parts = [(label, figures[client]) for label, figures in table.items() if label not in hidden]
        if hidden:
            parts.append(("All other values", sum(table[label][client] for label in hidden)))
        return parts

    def _names_another(self, text: str, client: str) -> bool:
        text = as_words(text)
        return any(name in text for owner, name in self._words if owner != client)


def _own_evidence(flag: Flag) -> str:
    sentences = []
    for sentence in OWN_EVIDENCE:
        with suppress(KeyError):
            sentences.append(sentence.format_map(flag.numbers))
    return " ".join(sentences)
