"""The checks of a verification, as the terminal shows them."""

from collections.abc import Mapping
from typing import Any

from flce.core.text import printable
from flce.pipelines.terminal.console import out

STYLES = {"passed": "green", "failed": "bold red", "not checked": "yellow"}


def show_verdict(verdict: Mapping[str, Any]) -> None:
    for check in verdict["checks"]:
        status = check["status"]
        out.print(f"{status.upper() if status == 'failed' else status:<13}", style=STYLES[status], end="")
        out.print(printable(f"{check['name']}. {check['detail']}"))
        for problem in check["problems"]:
            out.print(printable(f"{'':<15}{problem}"))
    verified, fingerprint = verdict["verified"], verdict["fingerprint"]
    skipped = ", ".join(c["name"].lower() for c in verdict["checks"] if c["status"] == "not checked")
    out.print(f"\n{'Verified' if verified else 'NOT verified'}{skipped and f' (not checked: {skipped})'}.")
    if verified and fingerprint:
        out.print(printable(f"Fingerprint, to compare with the one that you were given: {fingerprint}"))
