"""The joint model of a result: its files, and the facts about it that are sealed with the result."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flce.audit.detectors.findings import Screening
from flce.audit.model_facts import ModelFacts
from flce.core.features import Need, offers
from flce.core.folders import with_parents
from flce.core.text import listed
from flce.core.valuation import Valuation
from flce.joint.files import MODEL
from flce.joint.predictor import NotStorable
from flce.joint.stored import to_files
from flce.pipelines.estimate.settings import Keeping
from flce.sources.joint import JointTraining, as_reason

MOST_NAMES = 12


class KeptModel(NamedTuple):
    facts: ModelFacts | None = None
    """None if no model was wanted."""
    files: Mapping[str, bytes] = {}

    def write(self, result: Path) -> None:
        for name, content in self.files.items():
            with_parents(result / MODEL / name).write_bytes(content)


def keep_model(
    training: JointTraining | None, valuation: Valuation, screening: Screening | None, keeping: Keeping
) -> KeptModel:
    """A flag is no proof, so a flagged client's rows stay in the model, as they do in the result's scores."""
    if not keeping.is_wanted:
        return KeptModel()
    try:
        if not (offers(valuation.kind, Need.TRAINING) or offers(valuation.kind, Need.ROUNDS)):
            raise NotStorable("The utilities were given, and come with no model.")
        if training is None:
            raise NotStorable("It takes the federation or recording that was valued. Give that to report.")
        model = training.model(valuation.engine)
        if model.predictor.holds_rows and not keeping.is_asked:
            raise NotStorable(
                "A model of this kind contains the clients' rows themselves. If all who get the result may "
                "read those, add --keep-model."
            )
        files = to_files(model)
    except Exception as error:  # Users' models can raise anything, and the valuation must not be lost.
        return KeptModel(ModelFacts(why_none=str(as_reason(error, "It could not be stored"))))
    flagged = sorted({flag.client for flag in (screening.flags if screening else ())} & training.rows.keys())
    trained_on = _in_words(training.rows, flagged, valuation)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    return KeptModel(
        ModelFacts(rows=training.rows, flagged=flagged, trained_on=trained_on, files=digests), files
    )


def _in_words(rows: Mapping[str, int | None], flagged: list[str], valuation: Valuation) -> str:
    names, counts = listed([*rows], MOST_NAMES), [count or 0 for count in rows.values()]
    if not offers(valuation.kind, Need.TRAINING):
        sentences = [f"It is the recording's model after the last valued round, with the updates of {names}."]
    elif offers(valuation.kind, Need.OWN_ROWS):
        sentences = [f"It is trained on all {sum(counts):,} rows of {names}."]
    else:
        sentences = [f"It is trained on the columns of {names}, for all {max(counts):,} people."]
    if valuation.applicant:
        sentences.append(f"It leaves out the applicant {valuation.applicant['name']}.")
    if flagged:
        sentences.append(f"Settle the flag on {listed(flagged, MOST_NAMES)} before you use it.")
    return " ".join(sentences)
