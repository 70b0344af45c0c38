"""Valuing a Flower run of your own: from its recorded updates or, under SecAgg+, from clients' own scores.

Flower itself is imported on first use, since it is an optional dependency.
"""

from flce.extensions.secure_scores.flower_mod import self_scoring_mod
from flce.extensions.secure_scores.flower_workflow import SelfScoringWorkflow
from flce.flower.recorder import record

__all__ = ["SelfScoringWorkflow", "record", "self_scoring_mod"]
