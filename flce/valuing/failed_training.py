"""Warnings that a valuation rests on a training that failed, though its scores are finite."""

import logging

import numpy as np

from flce.core.scikit import ENGINE
from flce.core.valuation import ROUNDING, Valuation

HOPELESS_R2 = -10.0
"""Errors over three times the target's own deviation. Unusual data does not do that; divergence does."""
log = logging.getLogger("flce")


def warn_of_failed_training(valuation: Valuation, constant_score: float | None) -> None:
    """Check a valuation by a test metric. `constant_score` is that of the best constant prediction."""
    name, grand, curve = valuation.utility, valuation.grand_utility, valuation.record.curve
    baseline = valuation.empty_utility if constant_score is None else constant_score
    if curve and all(np.allclose(scores, scores[0], rtol=1e-6, atol=0) for scores in curve.values()):
        log.warning(
            "Training never changed the model's scores, so these contributions say nothing about the data. "
            "Look for a learning rate of 0: a scheduler starts again in every round."
        )
    elif grand <= baseline + ROUNDING * abs(baseline):
        rival = "the initial model" if constant_score is None else "the best constant prediction"
        log.warning(
            "With all clients the %s is %.4g, no better than the %.4g of %s. %s",
            *(name, grand, baseline, rival, _likely_cause(valuation)),
        )
    elif "r2" in valuation.record.columns and (r2 := valuation.record.columns["r2"]).min() < HOPELESS_R2:
        members = np.array(valuation.players)[valuation.record.coalitions[r2.argmin()]]
        log.warning(
            "The model of coalition {%s} has an R² of %.4g, which distorts every contribution. Lower --lr, "
            "or look for extreme values in those clients' data.",
            *(", ".join(members), r2.min()),
        )


def _likely_cause(valuation: Valuation) -> str:
    if valuation.engine == ENGINE:
        return "Try other settings with --model-option, or another model."
    if valuation.kind == "summaries":
        return "The sums may hold too few rows, too much noise, or nothing that a linear model can learn."
    curve = valuation.record.curve
    fit = curve.get("log-loss") or curve.get("r2") or curve.get(valuation.utility) or [0.0]
    rate = f" (now {valuation.settings['lr']:g})" if "lr" in valuation.settings else ""
    if fit[-1] < fit[0] or fit[-1] < np.median(fit):
        return (
            f"Training made the model worse, so it has most likely diverged: lower --lr{rate}. "
            "Otherwise look for a client with extreme values or wrong labels."
        )
    rare = " If one class is rare, use --utility auc." if "auc" in valuation.record.columns else ""
    return f"The model has learnt too little: try more --rounds or another --lr{rate}.{rare}"
