"""From a valuation and its screening to payouts. Every command and call that pays comes through `pay`."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from flce.audit.detectors.findings import Screening
from flce.audit.detectors.screening import why_nobody_is_cleared
from flce.audit.payouts import warn_of_caveat
from flce.audit.stored import Audit
from flce.audit.verify.replay import traits
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.pipelines.estimate.keeping import KeptModel
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.settings import PayoutSettings
from flce.sources.open import open_source
from flce.valuing.plan import as_valued, first_source


@dataclass(frozen=True, eq=False)
class PaidResult:
    valuation: Valuation
    audit: Audit
    settings: PayoutSettings
    inputs: Inputs | None = None
    """What was valued, if it is at hand."""
    model: KeptModel = field(default_factory=KeptModel)


def pay(valuation: Valuation, screening: Screening | None, settings: PayoutSettings, facts: Audit) -> Audit:
    """Return the audit with the payouts, by today's rules. It keeps all else that `facts` holds.

    By default a flagged client is not paid, and nobody is if a check has failed.
    """
    by_default = bool(
        settings.withhold_flagged and not settings.requires_examination and screening and settings.money
    )
    rules = {
        "requires_gain": True,
        "marked_if_booked": True,
        "withhold_flagged": settings.requires_examination or by_default,
        "withholds_by_default": by_default,
        "withholds_unexamined": not by_default or bool(screening and screening.failed),
    }
    audit = facts.model_copy(update={"screening": screening, "period": settings.period, **rules})
    if settings.money is not None:
        warn_of_caveat(valuation)
        audit = audit.with_payouts(valuation, settings.money)
    if facts.issued and audit.summary() == facts.summary():  # Writing it again keeps its fingerprint.
        return audit
    return audit.model_copy(update={"issued": datetime.now(UTC).date()})


def pay_as_asked(
    valuation: Valuation, screening: Screening | None, settings: PayoutSettings, facts: Audit
) -> Audit:
    """Pay, and record whether the user declined withholding. A comparison leaves the user no such choice."""
    noted = facts.model_copy(update={"withholding_declined": not settings.withhold_flagged})
    return pay(valuation, screening, settings, noted)


def source_facts(valuation: Valuation, inputs: Inputs | None, warnings: list[str] | None = None) -> Audit:
    """Return an unpaid audit with what only the source knows: attendance, and the clients' profiles."""
    facts = Audit(warnings=warnings)
    if inputs and (attendance := getattr(inputs.subject, "attendance", None)):
        owner_of = {name: owner for owner, names in inputs.settings.owners.items() for name in names}
        facts.attendance = {
            number: sorted({owner_of.get(name, name) for name in names})
            for number, names in attendance.items()
        }
    if inputs and traits(valuation).reads_profiles:
        profiles = open_source(inputs.subject, as_valued(inputs.settings, valuation)).profiles()
        if profiles:
            facts.profiles = {name: array.tolist() for name, array in asdict(profiles).items()}
    return facts


def require_examinable(inputs: Inputs) -> None:
    """Refuse to withhold, before any work, where no client could be examined and so none could be paid."""
    source = first_source(inputs.subject, inputs.settings, Progress())
    source.unload()
    if reason := why_nobody_is_cleared(source):
        raise _cannot_withhold(*reason)


def require_examined(screening: Screening | None) -> None:
    """Refuse to withhold by a finished screening that examined nobody."""
    if not (screening and screening.examined):
        raise _cannot_withhold(
            " ".join(screening.notes) if screening else "The result was made with --no-flags.",
            "Run flce estimate with flags on, or in Python give report the federation.",
        )


def _cannot_withhold(cause: str, *remedies: str) -> InputError:
    problem = "--withhold-flagged pays only clients that were examined, and here none can be."
    unexamined = "To pay everybody unexamined, use --no-withhold-flagged."
    return InputError(" ".join([problem, cause, *remedies, unexamined]))
