"""The report: one HTML page with no script and no outside resource."""

import json
import math
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from flce.audit.payouts import NOTHING_GAINED, RULE, shares_of
from flce.audit.schemes import other_schemes
from flce.audit.stored import Audit
from flce.core.tasks import NEGATED
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import money, number_format
from flce.pipelines.report import words
from flce.pipelines.report.tables import payment_table

MOST_SPANS = 10
"""More rounds than this are shown in groups."""


def render_page(valuation: Valuation, audit: Audit) -> str:
    schemes = {name: shares_of(values).values for name, values in other_schemes(valuation).items()}
    payments = _payments(valuation, audit)
    return _template("page.html").render(
        **payments,
        generator=generator(),
        method=words.describe_method(valuation),
        intervals=words.describe_intervals(valuation),
        negated=valuation.utility in NEGATED,
        rule=audit.payout_rule or RULE,
        nothing_gained=NOTHING_GAINED,
        rounds=_rounds(valuation, audit),
        schemes=[(*words.SCHEMES[name], shares) for name, shares in schemes.items()],
        has_exact="shapley" in schemes or "banzhaf" in schemes,
    )


def render_payments(valuation: Valuation, audit: Audit) -> str:
    """Return the page's table of payments, exactly as it stands there."""
    return _template("payments.html").render(**_payments(valuation, audit))


def generator() -> str:
    return f"flce {metadata.version('flce')}"


def _payments(valuation: Valuation, audit: Audit) -> dict[str, Any]:
    table = payment_table(valuation, audit)
    rows = sorted(table.to_dict("records"), key=lambda row: (-row["contribution"], row["client"]))
    return {
        "valuation": valuation,
        "audit": audit,
        "rows": rows,
        "margins": words.has_margins(valuation),
        "gained": bool(table["share"].any()),
        "paid": sum(table.get("payout", [])),
        "widest": table.get("share_high", table["share"]).max() or 1,
        "number": number_format(table["contribution"].abs().max()).format,
    }


def _rounds(valuation: Valuation, audit: Audit) -> dict[str, Any] | None:
    """Return the columns of the table by round: a label each, and a value by client."""
    by_round, clients = valuation.record.by_round, list(valuation.contributions)
    if by_round is not None:
        size, columns = math.ceil(len(by_round) / MOST_SPANS), {}
        for first in range(0, len(by_round), size):
            span = by_round[first : first + size]
            label = f"{first + 1}" + f"–{first + len(span)}" * (len(span) > 1)
            columns[label] = dict(zip(clients, span.sum(axis=0).tolist(), strict=True))
    elif audit.screening and audit.screening.effects:
        columns = audit.screening.effects
    else:
        return None
    largest = np.abs([value for column in columns.values() for value in column.values()]).max(initial=0)
    return {"columns": columns, "largest": largest or 1, "number": number_format(largest).format}


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "money": money,
        "percent": lambda share: f"{float(share):.1%}",
        "count": "{:,}".format,
        "plain": lambda v: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str),
    }
    return environment.get_template(name)
