"""The checks of a verification, as the terminal shows them."""

from flce.audit.verify.checks import Check
from flce.pipelines.terminal.console import out, printable


def show_checks(checks: list[Check], verified: bool, fingerprint: str | None) -> None:
    for check in checks:
        status, style = {"passed": ("passed", "green"), "failed": ("FAILED", "bold red")}.get(
            check.status, (check.status, "yellow")
        )
        out.print(f"{status:<13}", style=style, end="")
        out.print(printable(f"{check.name}. {check.detail}"))
        for problem in check.problems:
            out.print(printable(f"{'':<15}{problem}"))
    skipped = ", ".join(check.name.lower() for check in checks if check.status == "not checked")
    out.print(f"\nVerified{skipped and f' (not checked: {skipped})'}." if verified else "\nNOT verified.")
    if verified and fingerprint:
        out.print(printable(f"Fingerprint, to compare with the one that you were given: {fingerprint}"))
