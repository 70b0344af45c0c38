"""Recording a Flower strategy's rounds, under the current API or the legacy one."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

from flce.core.errors import InputError
from flce.recording.arrays import ModelArrays, checked_test_set
from flce.recording.node_names import NAME_KEY, NodeNames
from flce.recording.writer import Recorder, check_strategy

log = logging.getLogger("flce")
S = TypeVar("S")

_ADAM = {"eta": "server_lr", "beta_1": "beta1", "beta_2": "beta2", "tau": "tau"}
_KRUM = {
    "num_malicious_nodes": "malicious",
    "num_malicious_clients": "malicious",
    "num_clients_to_keep": "keep",
}
_KNOWN: dict[str, tuple[str, dict[str, str]]] = {
    # Flower's class: flce's strategy, and flce's option for each attribute of the current or legacy class.
    "FedAvg": ("fedavg", {}),
    "FaultTolerantFedAvg": ("fedavg", {}),
    "FedOpt": ("fedavg", {}),
    "FedProx": ("fedprox", {"proximal_mu": "mu"}),
    "FedAvgM": ("fedavgm", {"server_learning_rate": "server_lr", "server_momentum": "momentum"}),
    "FedAdagrad": ("fedadagrad", {"eta": "server_lr", "tau": "tau"}),
    "FedAdam": ("fedadam", _ADAM),
    "FedYogi": ("fedyogi", _ADAM),
    "FedMedian": ("fedmedian", {}),
    "FedTrimmedAvg": ("fedtrimmedavg", {"beta": "trim"}),
    "MultiKrum": ("krum", {"num_malicious_nodes": "malicious", "num_nodes_to_select": "keep"}),
    "Krum": ("krum", _KRUM),
}


def record(
    strategy: S,
    directory: str | os.PathLike[str],
    *,
    test: tuple[Any, Any] | None = None,
    names: Mapping[int | str, str] | None = None,
) -> S:
    """Make a Flower strategy record its rounds in a folder, and return it. Training does not change.

    The strategy's two training methods are wrapped in place, so it keeps its class and everything else.
    A folder that cannot be used raises before the first round. After that, recording never raises: if it
    fails, it logs an error and stops, and the rounds so far can be valued.

    Args:
        strategy: From `flwr.serverapp.strategy` or `flwr.server.strategy`, or one's own.
        directory: A new folder, or a recording that ends on the model from which this run starts.
        test: The server's test features, encoded as in training, and their targets.
        names: Clients' names by node id. They win over the names that clients send. Several ids may share
            a name, as for a client that reconnected.
    """
    is_current = hasattr(strategy, "aggregate_train")
    if isinstance(strategy, type) or not (is_current or hasattr(strategy, "aggregate_fit")):
        raise InputError(f"{strategy!r} is not a Flower strategy. Pass an instance, such as FedAvg().")
    name, options = _recognise(strategy)
    recorder = partial(
        Recorder,
        directory,
        strategy=name,
        strategy_options=options,
        test=None if test is None else checked_test_set(test),
        source=f"Flower {version('flwr')}, {type(strategy).__name__}",
    )
    wrap = _wrap_current if is_current else _wrap_legacy
    wrap(strategy, _Run(recorder, NodeNames(names)))
    return strategy


def _recognise(strategy: Any) -> tuple[str | None, dict[str, Any]]:
    """Name a strategy by its nearest Flower class. The valuation checks that this replays the rounds."""
    nearest = next((c.__name__ for c in type(strategy).__mro__ if c.__module__.startswith("flwr.")), "")
    if nearest not in _KNOWN:
        return None, {}
    name, attributes = _KNOWN[nearest]
    options = {ours: getattr(strategy, its) for its, ours in attributes.items() if hasattr(strategy, its)}
    if options.get("keep") == 0:  # The legacy Krum's way to say "one".
        options["keep"] = 1
    try:
        check_strategy(name, options)
    except InputError:  # Flower allows values that flce does not, and the run must go on.
        return None, {}
    return name, options


class _Run:
    """One strategy's recording, whichever API drives it."""

    def __init__(self, start: Callable[[ModelArrays], Recorder], names: NodeNames) -> None:
        self._start = start
        self._names = names
        self._recorder: Recorder | None = None
        self._stopped = False
        self._model: ModelArrays = []
        self._replies: dict[str, tuple[object, ModelArrays, Any]] = {}

    def begin(self, step: int, read: Callable[[], ModelArrays]) -> None:
        """Note the global model that a round starts from."""
        self._replies = {}
        if self._recorder is None:
            self._model = read()
            self._recorder = self._start(self._model)
        elif not self._stopped:
            with self._guard():
                self._model = read()
                if not self._recorder.ends_on(self._model):
                    log.warning("The server changed the model before round %d. Nobody is credited.", step)
                    self._recorder.add_round({}, self._model, step=step)

    def receive(self, node: object, read: Callable[[], tuple[object, ModelArrays, Any]]) -> None:
        """Copy a reply's name, model and weight before the strategy sees it: some empty or clip replies."""
        if not self._stopped:
            try:
                self._replies[str(node)] = read()
            except Exception as error:  # Whatever a client sends, it is for the strategy to refuse it.
                log.warning("The reply of node %s cannot be read, so it counts as absent: %r", node, error)

    def end(self, step: int, read: Callable[[], ModelArrays] | None) -> None:
        """Write the round. If the strategy made no model, nobody's update was used."""
        if self._recorder is not None and not self._stopped:
            with self._guard():
                clients, result = (self._by_name(), read()) if read else ({}, self._model)
                self._recorder.add_round(clients, result, step=step)
        self._replies = {}

    def _by_name(self) -> dict[str, tuple[ModelArrays, Any]]:
        names = self._names.assign({node: reply[0] for node, reply in self._replies.items()})
        return {name: self._replies[node][1:] for node, name in names.items()}

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A full disk must not cost the consortium its training.
            assert self._recorder is not None
            self._stopped = True
            log.error(
                "Recording stopped after round %d; training goes on. %s", self._recorder.n_rounds, error
            )


def _wrap_current(strategy: Any, run: _Run) -> None:
    configure, aggregate = strategy.configure_train, strategy.aggregate_train

    def unpack(arrays: Any) -> ModelArrays:
        return {name: array.numpy() for name, array in arrays.items()}

    def read(content: Any) -> tuple[object, ModelArrays, Any]:
        (arrays,) = content.array_records.values()
        name = _find(content.config_records.values(), NAME_KEY, None)
        return name, unpack(arrays), _find(content.metric_records.values(), _weight_key(strategy), 1)

    def configure_train(server_round: int, arrays: Any, config: Any, grid: Any) -> Any:
        run.begin(server_round, partial(unpack, arrays))
        return configure(server_round, arrays, config, grid)

    def aggregate_train(server_round: int, replies: Iterable[Any]) -> Any:
        replies = list(replies)
        for reply in replies:
            if not reply.has_error():
                run.receive(reply.metadata.src_node_id, partial(read, reply.content))
        result = aggregate(server_round, replies)
        run.end(server_round, None if result[0] is None else partial(unpack, result[0]))
        return result

    strategy.configure_train, strategy.aggregate_train = configure_train, aggregate_train


def _wrap_legacy(strategy: Any, run: _Run) -> None:
    from flwr.common import parameters_to_ndarrays as unpack

    configure, aggregate = strategy.configure_fit, strategy.aggregate_fit

    def read(reply: Any) -> tuple[object, ModelArrays, Any]:
        return reply.metrics.get(NAME_KEY), unpack(reply.parameters), reply.num_examples

    def configure_fit(server_round: int, parameters: Any, client_manager: Any) -> Any:
        run.begin(server_round, partial(unpack, parameters))
        instructions = configure(server_round, parameters, client_manager)
        if not instructions:  # Flower then skips aggregate_fit.
            run.end(server_round, None)
        return instructions

    def aggregate_fit(server_round: int, results: Any, failures: Any) -> Any:
        for proxy, reply in results:
            run.receive(proxy.cid, partial(read, reply))
        result = aggregate(server_round, results, failures)
        run.end(server_round, None if result[0] is None else partial(unpack, result[0]))
        return result

    strategy.configure_fit, strategy.aggregate_fit = configure_fit, aggregate_fit


def _find(records: Iterable[Any], key: str, default: Any) -> Any:
    return next((record[key] for record in records if key in record), default)


def _weight_key(strategy: Any) -> str:
    while not hasattr(strategy, "weighted_by_key") and hasattr(strategy, "strategy"):
        strategy = strategy.strategy  # Flower's privacy wrappers hold the strategy that weighs.
    return getattr(strategy, "weighted_by_key", "num-examples")
