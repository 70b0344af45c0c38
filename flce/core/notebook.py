"""How results look in a notebook."""

from html import escape

import pandas as pd


def html_table(caption: str, frame: pd.DataFrame) -> str:
    """Return a caption and a table. Users' text is escaped, and notebooks are told not to read it as TeX."""
    table = frame.to_html(float_format="{:z.4g}".format, na_rep="", border=0, max_rows=60)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'
