"""Recording an NVIDIA FLARE job, from the events that its server's controller fires."""

import logging
import math
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from nvflare.apis.dxo import DataKind, MetaKey, from_shareable
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType

from flce.core.errors import InputError
from flce.recording.arrays import numeric
from flce.recording.writer import Recorder, check_strategy

log = logging.getLogger("flce")

Model = dict[str, np.ndarray]


class FlareRecorder(FLComponent):
    """A server component that records each round in a folder. Training does not change.

    A folder that cannot be used stops the job in its first round. After that, recording never does: if it
    fails, it logs an error and stops, and the rounds so far can be valued.

    Args:
        directory: A new folder on the server, or a recording that ends on the model this job starts from.
        aggregation_weights: The same as the controller's or aggregator's, if it has any.
        strategy: flce's name for how the server aggregates.
        strategy_options: That strategy's parameters, under flce's names.
    """

    def __init__(
        self,
        directory: str,
        aggregation_weights: dict[str, float] | None = None,
        strategy: str = "fedavg",
        strategy_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_strategy(strategy, strategy_options or {})
        # FLARE writes a job's configuration from the attributes that are named as the arguments.
        self.directory = str(directory)
        self.aggregation_weights = aggregation_weights
        self.strategy = strategy
        self.strategy_options = strategy_options
        self._recorder: Recorder | None = None
        self._stopped = False
        self._step = 1
        self._start: Model = {}
        self._replies: dict[str, tuple[Model, float]] = {}

    def add_to_fed_job(self, job: Any, ctx: Any) -> str:
        """Join a job. FLARE would copy parts of flce into it, and those would hide the installed package."""
        job.set_app_packages([*job.job.app_packages, "flce"])
        return job.add_component(ctx.comp_id or "flce_recorder", self, ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if self._stopped:
            return
        try:
            if event_type == AppEventType.BEFORE_TRAIN_TASK:
                self._begin(fl_ctx)
            elif event_type == AppEventType.AFTER_CONTRIBUTION_ACCEPT:
                self._receive(fl_ctx)
            elif event_type == AppEventType.AFTER_SHAREABLE_TO_LEARNABLE:
                self._end(fl_ctx)
        except Exception as error:  # A full disk must not cost the consortium its training.
            self._stopped = True
            if self._recorder is None:
                self.system_panic(f"flce cannot record this job. {error}", fl_ctx)
            else:
                log.error(
                    "Recording stopped after round %d; training goes on. %s", self._recorder.n_rounds, error
                )

    def _begin(self, fl_ctx: FLContext) -> None:
        """Note the global model that is on its way to a client. Once replies are in, it is the same one."""
        if self._replies:
            return
        self._start = _copy(from_shareable(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE)).data)
        if self._recorder is None and self._start:
            self._recorder = Recorder(
                self.directory,
                self._start,
                strategy=self.strategy,
                strategy_options=self.strategy_options,
                source=f"NVIDIA FLARE {version('nvflare')}",
            )

    def _receive(self, fl_ctx: FLContext) -> None:
        if not (self._start and fl_ctx.get_prop(AppConstants.AGGREGATION_ACCEPTED)):
            return
        reply = fl_ctx.get_prop(AppConstants.TRAINING_RESULT)
        name = reply.get_peer_prop(ReservedKey.IDENTITY_NAME, None)
        content = from_shareable(reply)
        if content.data_kind not in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF):
            return  # Such as the metrics of a validation task.
        try:
            model = _copy(content.data)
            if content.data_kind == DataKind.WEIGHT_DIFF:
                model = {key: self._start[key] + difference for key, difference in model.items()}
        except (InputError, KeyError, ValueError) as error:
            log.warning("The reply of %r cannot be read, so it counts as absent: %r", name, error)
            return
        factor = (self.aggregation_weights or {}).get(name, 1.0)
        self._replies[name] = model, factor * _steps(content.get_meta_prop(MetaKey.NUM_STEPS_CURRENT_ROUND))

    def _end(self, fl_ctx: FLContext) -> None:
        start, replies, step = self._start, self._replies, self._step
        self._start, self._replies, self._step = {}, {}, step + 1
        if self._recorder is None:
            log.warning("The server sent no model in round %d, so nobody is credited with that round.", step)
            return
        if start and not self._recorder.ends_on(start):
            log.warning("The server changed the model before round %d. Nobody is credited.", step)
            self._recorder.add_round({}, start, step=step)
        if result := _copy(fl_ctx.get_prop(AppConstants.GLOBAL_MODEL)[ModelLearnableKey.WEIGHTS]):
            self._recorder.add_round(replies, result, step=step)


def _copy(arrays: Mapping[str, Any] | None) -> Model:
    """Copy a model, which FLARE may change in place. Arrays that it has put on disk are read back."""
    model = {}
    for name, value in (arrays or {}).items():
        in_memory = value.materialize() if hasattr(value, "materialize") else value
        model[name] = np.array(numeric(in_memory, f"Array {name!r}"))
    return model


def _steps(reported: Any) -> float:
    """Return the count of local steps by which FLARE weighs a reply, or 1 as it does for want of one."""
    try:
        return float(reported) if 0 < float(reported) < math.inf else 1.0
    except (TypeError, ValueError):
        return 1.0
