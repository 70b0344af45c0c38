"""Valuing the clients and examining them, up to a paid result."""

from dataclasses import replace

from flce.audit.detectors.screening import screen, screen_record, value_and_screen
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.pay import PaidResult, pay, require_examinable, require_examined, source_facts
from flce.pipelines.estimate.settings import PayoutSettings
from flce.valuing.value import value_repeats


def run_estimate(
    inputs: Inputs, settings: PayoutSettings, progress: Progress, warnings: list[str]
) -> PaidResult:
    """Value, examine and pay. `warnings` holds those given so far, and grows while the valuation runs."""
    if settings.withhold_flagged:
        require_examinable(inputs)
    if settings.flags:
        valuation, screening = value_and_screen(inputs.subject, inputs.settings, progress)
    else:
        valuation, screening = value_repeats(inputs.subject, inputs.settings, progress), None
    valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
    audit = pay(valuation, screening, settings, source_facts(valuation, inputs, list(warnings)))
    return PaidResult(valuation, audit, settings, inputs)


def examine_and_pay(valuation: Valuation, inputs: Inputs | None, settings: PayoutSettings) -> PaidResult:
    """Pay by a finished valuation. Without `inputs`, only its record can be examined."""
    if inputs:
        if settings.withhold_flagged:
            require_examinable(inputs)
        screening = screen(valuation, inputs.subject, inputs.settings, Progress())
    else:
        screening = screen_record(valuation)
        if settings.withhold_flagged:
            require_examined(screening)
    audit = pay(valuation, screening, settings, source_facts(valuation, inputs))
    return PaidResult(valuation, audit, settings)
