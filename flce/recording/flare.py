"""Recording an NVIDIA FLARE job, from the events that its server's controller fires."""

import logging
import math
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from nvflare.apis.dxo import DataKind, MetaKey, from_shareable
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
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
        aggregation_weights: Those of an aggregator of your own. FLARE's aggregators are asked for theirs.
        strategy: flce's name for how the server aggregates. FedOpt's optimizer is asked for its own.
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
        self._controller: Any = None
        self._rate = 1.0

    def add_to_fed_job(self, job: Any, ctx: Any) -> str:
        """Join a job. FLARE would copy parts of flce into it, and those would hide the installed package."""
        job.set_app_packages([*job.job.app_packages, "flce"])
        return job.add_component(ctx.comp_id or "flce_recorder", self, ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == AppEventType.BEFORE_TRAIN_TASK:
            self._guarded(fl_ctx, lambda: self._begin(fl_ctx))
        elif event_type == AppEventType.AFTER_CONTRIBUTION_ACCEPT:
            self._guarded(fl_ctx, lambda: self._receive(fl_ctx))
        elif event_type == AppEventType.AFTER_SHAREABLE_TO_LEARNABLE and not hasattr(
            self._controller, "update_model"
        ):
            model = fl_ctx.get_prop(AppConstants.GLOBAL_MODEL)
            self._guarded(fl_ctx, lambda: self._end(model[ModelLearnableKey.WEIGHTS]))

    def _follow(self, controller: Any, fl_ctx: FLContext) -> None:
        """Wrap a controller's `update_model`: one that overrides it, as FedOpt does, fires no event there."""
        self._controller = controller
        if update := getattr(controller, "update_model", None):

            def update_model(*arguments: Any, **options: Any) -> Any:
                model = update(*arguments, **options)
                self._guarded(fl_ctx, lambda: self._end(model.params))
                return model

            controller.update_model = update_model

    def _guarded(self, fl_ctx: FLContext, record: Callable[[], None]) -> None:
        try:
            if not self._stopped:
                record()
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
        controller = fl_ctx.get_engine().get_component(fl_ctx.get_prop(FLContextKey.WORKFLOW))
        if controller is not self._controller:
            self._follow(controller, fl_ctx)
        self._start = _copy(from_shareable(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE)).data)
        strategy: str | None = self.strategy
        options, averaged = self.strategy_options, set[str]()
        owner = getattr(controller, "shareable_gen", controller)  # ScatterAndGather leaves FedOpt to this.
        if hasattr(optimizer := getattr(owner, "optimizer", None), "param_groups"):
            strategy, options, self._rate = _strategy_of(optimizer, self._step)
            network = owner.torch_model if hasattr(owner, "torch_model") else owner.model
            averaged = self._start.keys() - dict(network.named_parameters()).keys()
        if self._recorder is None and self._start:
            self._recorder = Recorder(
                self.directory,
                self._start,
                strategy=strategy,
                strategy_options=options,
                source=f"NVIDIA FLARE {version('nvflare')}",
                averaged=averaged,
            )

    def _receive(self, fl_ctx: FLContext) -> None:
        if not (self._start and fl_ctx.get_prop(AppConstants.AGGREGATION_ACCEPTED)):
            return
        reply = fl_ctx.get_prop(AppConstants.TRAINING_RESULT)
        name = reply.get_peer_prop(ReservedKey.IDENTITY_NAME, None)
        content = from_shareable(reply)
        if content.data_kind not in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF):
            return  # Such as the metrics of a validation task.
        factor = (self.aggregation_weights or {}).get(name, 1.0)
        weight = factor * _steps(content.get_meta_prop(MetaKey.NUM_STEPS_CURRENT_ROUND))
        try:
            model = _copy(content.data)
            if adder := _adder(self._controller):
                weight = {each["contributor_name"]: each["weight"] for each in adder.get_history()}[name]
                model = {key: array for key, array in model.items() if key not in adder.skipped_keys}
                if not adder.weigh_by_local_iter:  # It takes each reply as multiplied by its weight already.
                    model = {key: array / weight for key, array in model.items()}
            if content.data_kind == DataKind.WEIGHT_DIFF:
                model = {key: self._start[key] + difference for key, difference in model.items()}
        except (InputError, KeyError, ValueError) as error:
            log.warning("The reply of %r cannot be read, so it counts as absent: %r", name, error)
            return
        self._replies[name] = model, weight

    def _end(self, weights: Mapping[str, Any] | None) -> None:
        start, replies, step = self._start, self._replies, self._step
        self._start, self._replies, self._step = {}, {}, step + 1
        if self._recorder is None:
            log.warning("The server sent no model in round %d, so nobody is credited with that round.", step)
            return
        if start and not self._recorder.ends_on(start):
            log.warning("The server changed the model before round %d. Nobody is credited.", step)
            self._recorder.add_round({}, start, step=step)
        if result := _copy(weights):
            self._recorder.add_round(replies, result, step=step, rate=self._rate)


def _adder(controller: Any) -> Any:
    """Return the helper in which FLARE's own aggregators add up a round's replies, if the job uses one."""
    by_kind = getattr(getattr(controller, "aggregator", None), "dxo_aggregators", {})
    return by_kind[""].aggregation_helper if "" in by_kind else getattr(controller, "_aggr_helper", None)


def _strategy_of(optimizer: Any, step: int) -> tuple[str | None, dict[str, Any], float]:
    """Return flce's strategy for a torch optimizer, its options, and this round's multiple of its rate."""
    kind, group = type(optimizer).__name__, optimizer.param_groups[0]
    first = group.get("initial_lr", group["lr"])
    rate = group["lr"] / first
    if any(map(group.get, ("weight_decay", "nesterov", "dampening", "amsgrad", "lr_decay"))):
        return None, {}, 1.0
    if kind == "SGD":
        return "fedavgm", {"server_lr": first, "momentum": group["momentum"]}, rate
    if kind == "Adagrad":
        return "fedadagrad", {"server_lr": first, "tau": group["eps"]}, rate
    if kind in ("Adam", "AdamW"):
        beta1, beta2 = group["betas"]
        # flce corrects the bias as Flower does, which is one round ahead of torch.
        torchs, ours = (math.sqrt(1 - beta2**t) / (1 - beta1**t) for t in (step, step + 1))
        options = {"server_lr": first, "beta1": beta1, "beta2": beta2, "tau": group["eps"]}
        return "fedadam", options, rate * torchs / ours
    return None, {}, 1.0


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
