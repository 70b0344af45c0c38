"""Valuing a Flower run of your own: from its recorded updates or, under SecAgg+, from clients' own scores.

Flower itself is imported on first use, since it is an optional dependency.
"""

from flce.flower.recording import record
from flce.flower.scoring_mod import self_scoring_mod
from flce.flower.scoring_workflow import SelfScoringWorkflow

__all__ = ["SelfScoringWorkflow", "record", "self_scoring_mod"]
