"""The table of payments, and the other sheets of its workbook."""

from decimal import Decimal

import pandas as pd

from flce.audit.payouts import RULE, WITHHOLDING
from flce.audit.stored import Audit
from flce.core.text import listed
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import describe_test_set
from flce.pipelines.outputs.valuation_files import breakdown_tables
from flce.pipelines.report.notices import first_warnings, further_warnings

MOST_TIES = 50
"""A cell of a spreadsheet has room for only so many names."""


def payment_table(valuation: Valuation, audit: Audit) -> pd.DataFrame:
    """Return a row per client. A column that is not known is left out, and amounts are decimals."""
    clients, shares = list(valuation.contributions), audit.shares(valuation)
    table = valuation.to_frame().reset_index()
    table = table.rename(columns={"low": "contribution_low", "high": "contribution_high"})
    if "columns" in valuation.data:
        table["columns"] = [valuation.data["columns"][client] for client in clients]
    table["fit_to_pay"] = valuation.fit_to_pay
    table["share"] = [float(shares.values[client]) for client in clients]
    if shares.intervals:
        table[["share_low", "share_high"]] = [[*map(float, shares.intervals[client])] for client in clients]
    if audit.payouts:
        table["payout"] = [Decimal(audit.payouts[client]) for client in clients]
    if intervals := audit.payout_intervals:
        table[["payout_low", "payout_high"]] = [[*map(Decimal, intervals[client])] for client in clients]
    if audit.withheld is not None:
        table["withheld"] = [Decimal(audit.withheld.get(client, "0.00")) for client in clients]
        reasons = audit.withheld_because
        table["withheld_because"] = [reasons.get(client, "") for client in clients]
    if audit.currency:
        table["currency"] = audit.currency
    if audit.flags is not None:
        flags = [audit.flags_on(client) for client in clients]
        table["flag"] = ["; ".join(flag.kind for flag in own) for own in flags]
        table["evidence"] = [" ".join(flag.evidence for flag in own) for own in flags]
    if uncertainty := valuation.uncertainty:
        table["tied_with"] = [listed(uncertainty["ties"].get(client, []), MOST_TIES) for client in clients]
    if halves := valuation.half_rows:  # Only an earlier release's result has these, and its tables show them.
        for figure in ("contribution", "share"):
            table[f"{figure}_with_half_rows"] = [halves.get(client, {}).get(figure) for client in clients]
    return table


def workbook_sheets(valuation: Valuation, audit: Audit) -> dict[str, pd.DataFrame]:
    """Return the payments, the breakdowns, and the notes that belong with the amounts."""
    uncertainty = valuation.uncertainty
    warnings = first_warnings(valuation, audit) + further_warnings(valuation, audit)
    notes = [
        *(("Warning", text) for text in warnings),
        ("Period", audit.period),
        ("Issued", audit.issued and audit.issued.isoformat()),
        ("Pot", audit.pot),
        ("Currency", audit.currency),
        ("Rule", audit.payout_rule or RULE),
        ("Withheld", audit.withheld and WITHHOLDING),
        ("Not examined", audit.withheld_unexamined and audit.screening and " ".join(audit.screening.notes)),
        ("Test set", describe_test_set(valuation)),
        ("How sure", uncertainty and " ".join(uncertainty["summary"])),
        ("Fingerprint", audit.fingerprint),
    ]
    titles = {"by_site": "By site", "by_class": "By class", "slices": "Slices"}
    return {
        "Payouts": payment_table(valuation, audit),
        **{titles[name]: table for name, table in breakdown_tables(valuation).items()},
        "Notes": pd.DataFrame([note for note in notes if note[1]], columns=["topic", "note"]),
    }
