"""The templates of all pages: the report, the statements, the ledger's and a comparison's."""

import json
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from flce.core.progress import describe_bytes
from flce.core.text import listed
from flce.pipelines.outputs.formats import counted, day, in_currency, money, places

LAYOUT = 4
"""Verification renders a page's amounts again, so a change to their markup needs a new number."""


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(generator=_generator(), **values)


def render_document(title: str, body: str, terms: Mapping[str, str], annex: str = "") -> str:
    """Return a whole page of a rendered body and annex, with the meanings of the terms between them."""
    return render("document.html", title=title, body=Markup(body), terms=terms, annex=Markup(annex))


def has_this_layout(page: str) -> bool:
    """Say whether this version of flce would lay out a page's amounts in the same way."""
    return f'content="{_generator()}"' in page


def _generator() -> str:
    return f"flce {metadata.version('flce')}, layout {LAYOUT}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        function.__name__: function for function in (counted, day, in_currency, listed, money, places)
    }
    environment.filters |= {
        "percent": lambda share: f"{float(share):.1%}",
        "count": "{:,}".format,
        "bytes": describe_bytes,
        "plain": lambda v: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str),
    }
    return environment
