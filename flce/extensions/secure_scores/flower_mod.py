"""A client's side of self-scoring under SecAgg+: keep the update, and answer with scores alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flce.core.errors import InputError

Score = Callable[[list[np.ndarray]], float]

QUERY = "query.flce_scores"
"""The type of the server's request. It holds the new global model and the round's total of rows."""
MODEL, ROUND, SCORES = "flce.model", "flce.round", "flce.scores"
"""The keys of the records in that request and its reply."""
_START, _UPDATE, _TRAINED = "flce.start", "flce.update", "flce.trained"
"""The keys in `context.state`, which never leaves the node."""


def self_scoring_mod(score: Score) -> Callable[[Any, Any, Any], Any]:
    """Return a Flower mod that answers `SelfScoringWorkflow`. List it right after `secaggplus_mod`.

    It refuses to train anywhere else, so that no update leaves the client unmasked.

    Args:
        score: Scores a model's arrays on the shared test set, as the server's does. More is better.
    """
    check_score(score)

    def mod(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
        if message.metadata.message_type == QUERY:
            return _answer(message, context.state, score)
        if message.metadata.message_type.partition(".")[0] == "train":
            return _train(message, context, call_next)
        return call_next(message, context)

    return mod


def check_score(score: object) -> None:
    if not callable(score):
        raise InputError(f"`score` must be a function from a model's arrays to a number, not {score!r}.")


def _train(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
    from flwr.app import ArrayRecord, ConfigRecord
    from flwr.common import parameters_to_ndarrays
    from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key
    from flwr.compat.common.recorddict_compat import recorddict_to_fitins, recorddict_to_fitres

    # secaggplus_mod takes the stage out of the protocol's record before it passes a message on.
    protocol = message.content.config_records.get(RECORD_KEY_CONFIGS)
    if protocol is None or Key.STAGE in protocol:
        raise InputError(
            "This client does not train, because its update would not be masked. Give its ClientApp "
            "mods=[secaggplus_mod, self_scoring_mod(score)], in that order, and run SecAggPlusWorkflow."
        )
    start = parameters_to_ndarrays(recorddict_to_fitins(message.content, keep_input=True).parameters)
    reply = call_next(message, context)
    result = recorddict_to_fitres(reply.content, keep_input=True)
    local = parameters_to_ndarrays(result.parameters)
    if [array.shape for array in local] != [array.shape for array in start]:
        raise InputError("fit must return arrays of the shapes that it was sent, in the same order.")
    update = [np.asarray(np.subtract(new, old, dtype=float)) for new, old in zip(local, start, strict=True)]
    context.state[_START], context.state[_UPDATE] = ArrayRecord(start), ArrayRecord(update)
    context.state[_TRAINED] = ConfigRecord({"round": message.metadata.group_id, "rows": result.num_examples})
    return reply


def _answer(message: Any, state: Any, score: Score) -> Any:
    """Answer once for each update: scores of many models of the server's choosing would give it away."""
    from flwr.app import Message, MetricRecord, RecordDict

    if _TRAINED not in state or state[_TRAINED]["round"] != message.metadata.group_id:
        raise InputError(f"This client has no unscored update of round {message.metadata.group_id}.")
    weight = state.pop(_TRAINED)["rows"] / message.content[ROUND]["total-rows"]
    start, update = (state.pop(key).to_numpy_ndarrays() for key in (_START, _UPDATE))
    end = message.content[MODEL].to_numpy_ndarrays()

    def score_moved(model: list[np.ndarray], factor: float) -> float:
        return float(score([np.asarray(a + factor * step) for a, step in zip(model, update, strict=True)]))

    scores = {"alone": score_moved(start, weight), "without": score_moved(end, -weight)}
    # The server knows this one, so it shows whether both score in the same way.
    scores["after"] = float(score(end))
    return Message(RecordDict({SCORES: MetricRecord(dict(scores))}), reply_to=message)
