"""The report: one HTML page with no script and no outside resource."""

import re
from typing import Any

from flce.audit.detectors.catalogue import headlines
from flce.audit.money import total
from flce.audit.payouts import NOTHING_GAINED, shares_of
from flce.audit.schemes import other_schemes
from flce.audit.stored import Audit
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import describe_test_set, plain_format
from flce.pipelines.report import advice, grids, words
from flce.pipelines.report.attendance import recorded_attendance, rounds_by_client, runs
from flce.pipelines.report.glossary import describe_score, terms_in
from flce.pipelines.report.notices import first_warnings, further_warnings
from flce.pipelines.report.rendering import render, render_document
from flce.pipelines.report.tables import payment_table


def render_page(valuation: Valuation, audit: Audit) -> str:
    payments = _payments(valuation, audit)
    order = [row["client"] for row in payments["rows"]]
    schemes = {name: shares_of(values).values for name, values in other_schemes(valuation).items()}
    subject = words.subject(valuation)
    body = render(
        "page.html",
        **payments,
        **words.explanations(valuation, audit),
        **advice.for_the_page(valuation),
        sources=words.SOURCES | (words.WITH_NOISE if "epsilon" in valuation.data else {}),
        subject=subject,
        headlines=headlines(),
        effects_score=describe_score(audit.screening.effects_metric or "") if audit.screening else "",
        test_set=describe_test_set(valuation),
        nothing_gained=NOTHING_GAINED,
        first_warnings=first_warnings(valuation, audit),
        further_warnings=further_warnings(valuation, audit),
        ties=_ties(valuation, order),
        attendance=_attendance(valuation, audit),
        classes=grids.class_grid(valuation),
        slices=grids.slice_grid(valuation),
        sites=grids.site_grid(valuation, order),
        rounds=grids.round_grid(valuation, audit),
        schemes=[(*words.SCHEMES[name], shares) for name, shares in schemes.items()],
        other_shares={client: [float(shares[client]) for shares in schemes.values()] for client in order},
        has_exact="shapley" in schemes or "banzhaf" in schemes,
    )
    title = f"Contribution report: {subject}" if subject else "Contribution report"
    title += f", {audit.period}" if audit.period else ""
    return document(title, body, render("inputs.html", **payments))


def document(title: str, body: str, annex: str) -> str:
    """Return a whole page that explains each term of the glossary that the body uses."""
    terms = terms_in(re.sub(r"(?s)<bdi>.*?</bdi>|<[^>]*>", " ", body) + " fingerprint")
    return render_document(title, body, terms, annex)


def render_payments(valuation: Valuation, audit: Audit) -> str:
    """Return the page's table of payments, exactly as it stands there."""
    return render("payments.html", **_payments(valuation, audit))


def _payments(valuation: Valuation, audit: Audit) -> dict[str, Any]:
    table = payment_table(valuation, audit)
    rows = sorted(table.to_dict("records"), key=lambda row: (-row["contribution"], row["client"]))
    return {
        "valuation": valuation,
        "audit": audit,
        "rows": rows,
        "many": len(rows) > grids.MOST_NUMBERS,
        "margins": words.has_margins(valuation),
        "gained": bool(table["share"].any()),
        "paid": sum(table.get("payout", [])),
        "withheld": total(audit.withheld),
        "widest": table.get("share_high", table["share"]).max() or 1,
        "number": plain_format(table["contribution"].abs().max()).format,
    }


def _ties(valuation: Valuation, order: list[str]) -> dict[str, dict[str, Any]] | None:
    """Return, for each client, the names of those that it is tied with and the stretches of their places."""
    if not valuation.uncertainty:
        return None
    place, ties = {client: i for i, client in enumerate(order, 1)}, valuation.uncertainty["ties"]
    tied = {client: sorted(ties.get(client, ()), key=place.__getitem__) for client in order}
    return {c: {"names": names, "runs": runs(place[name] for name in names)} for c, names in tied.items()}


def _attendance(valuation: Valuation, audit: Audit) -> dict[str, Any] | None:
    if not (attendance := recorded_attendance(valuation, audit)):
        return None
    rounds = rounds_by_client(attendance, valuation.contributions)
    return {
        "first": min(attendance),
        "last": max(attendance),
        "total": len(attendance),
        "counts": {client: len(numbers) for client, numbers in rounds.items()},
        "runs": {client: runs(numbers) for client, numbers in rounds.items()},
    }
