"""What real models hold, and the ways that people record them: each gives the plain result or a message."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import flce
from flce.core.errors import InputError
from flce.recording import Recorder, open_recording
from tests.recordings import DATA, TEST, accuracy, initial, play, write_recording


class Net(nn.Module):
    """A frozen layer, BatchNorm and two tied layers. `extra` is a buffer that leaves the outputs alone."""

    def __init__(self, norm=False, extra=None):
        super().__init__()
        torch.manual_seed(1)
        self.frozen = nn.Linear(3, 4).requires_grad_(False)
        self.norm = nn.BatchNorm1d(4) if norm else nn.Identity()
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.second.weight = self.first.weight
        self.register_buffer("extra", extra)

    def forward(self, features):
        return self.head(self.second(self.first(self.norm(self.frozen(features))).tanh()))


class Wrapper(nn.Module):
    def __init__(self, name, inner):
        super().__init__()
        self.add_module(name, inner)

    def forward(self, features):
        return next(self.children())(features)


def state(model):
    return model.state_dict()


def trained(model):
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def prefixed(prefix):
    return lambda model: {prefix + name: array for name, array in state(model).items()}


def listed(arrays):
    return lambda model: list(arrays(model).values())


def train(directory, model, arrays=state, sent=None):
    """Record two rounds of FedAvg, with `arrays` of the global models and `sent` of the clients'."""
    model = copy.deepcopy(model)
    recorder = Recorder(directory, arrays(model), strategy="fedavg", test=TEST)
    for _ in range(2):
        clients = {name: copy.deepcopy(model) for name in DATA}
        for name, local in clients.items():
            features, targets = map(torch.tensor, DATA[name])
            nn.functional.binary_cross_entropy_with_logits(local(features)[:, 0], targets.float()).backward()
            for tensor in trained(local).values():
                tensor.data -= tensor.grad
        for key, tensor in state(model).items():
            if key != "extra":
                tensor.copy_(sum(state(local)[key] for local in clients.values()) / 3)
        recorder.add_round({n: ((sent or arrays)(local), 1) for n, local in clients.items()}, arrays(model))
    return directory


def value(directory, model=None, utility="log-loss"):
    history = open_recording(directory, model=model, threads=1)
    method = "shapley" if utility == "cosine-gradient" else "multi-round"
    return flce.estimate(history, utility=utility, method=method).contributions


def plain(model, tolerance=1e-5, **options):
    return pytest.approx(value(train("plain", model), model, **options), abs=tolerance)


@pytest.mark.parametrize(
    ("arrays", "sent"),
    [
        (prefixed("module."), None),
        (prefixed("_orig_mod.model."), None),
        (state, prefixed("module.")),
        (lambda model: model.state_dict(keep_vars=True), None),
        (lambda model: {name: array.double() for name, array in state(model).items()}, None),
        (lambda model: {n: a for n, a in state(model).items() if n != "first.weight"}, None),
        (lambda model: dict(sorted((str(i), a) for i, a in enumerate(state(model).values()))[::-1]), None),
        (state, lambda model: dict(model.named_parameters())),
    ],
)
def test_the_way_that_a_whole_model_is_recorded_does_not_matter(arrays, sent, caplog):
    assert value(train("run", Net(), arrays, sent), Net()) == plain(Net())
    assert not caplog.messages


@pytest.mark.parametrize("name", ["module", "_orig_mod", "model"])
def test_the_model_may_be_wrapped_though_the_recorded_one_was_not(name):
    assert value(train("run", Net()), Wrapper(name, Net())) == plain(Net())


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_plain_result_up_to_its_rounding(precision, caplog):
    train("run", Net(), lambda model: {name: array.to(precision) for name, array in state(model).items()})
    assert value("run", Net().to(precision)) == plain(Net(), tolerance=2e-3)
    assert not caplog.messages


@pytest.mark.parametrize(("arrays", "sent"), [(trained, None), (listed(trained), None), (state, trained)])
def test_a_frozen_layer_that_is_not_sent_is_named_and_keeps_its_pretrained_values(arrays, sent, caplog):
    assert value(train("run", Net(), arrays, sent), Net()) == plain(Net())
    (message,) = caplog.messages
    assert "'frozen.weight', 'frozen.bias'" in message


def test_a_missing_layer_that_the_model_trains_is_refused_with_the_way_on():
    with pytest.raises(InputError, match=r"'frozen.weight', 'frozen.bias'.*requires_grad_\(False\)"):
        value(train("run", Net(), trained), Net().requires_grad_())


@pytest.mark.parametrize("arrays", [lambda m: dict(m.named_parameters()), lambda m: list(m.parameters())])
def test_missing_statistics_stop_unless_the_model_brings_its_own(arrays, caplog):
    model = Net(norm=True)
    with pytest.raises(InputError, match="lacks BatchNorm's statistics"):
        value(train("run", model, arrays), model)
    model(torch.tensor(TEST[0]))
    value("run", model)
    assert "lacks the model's 'norm.running_mean', 'norm.running_var', so" in caplog.text


@pytest.mark.parametrize(
    "extra",
    [torch.tensor([0, -torch.inf, torch.nan]), torch.tensor([-1e30]), torch.tensor([True, False])],
)
@pytest.mark.parametrize("utility", ["log-loss", "cosine-gradient"])
def test_a_constant_buffer_changes_nothing(extra, utility, caplog):
    model = Net(extra=extra)
    assert value(train("run", model), model, utility) == plain(Net(), utility=utility)
    assert not caplog.messages


def test_a_huge_constant_does_not_hide_a_wrong_strategy():
    history = open_recording(train("run", Net(extra=torch.tensor([-1e9]))), strategy="fedmedian")
    assert flce.estimate(history).diagnostics["rounds_not_replayed"] == 2


def test_large_integers_stay_exact_or_are_named(caplog):
    class Hashing(Net):
        def forward(self, features):
            return super().forward(features) * (self.extra % 2)

    model = Hashing(extra=torch.tensor([2**40 + 1]))
    assert value(train("run", model), model) == plain(Net())
    assert not caplog.messages
    open_recording("run", evaluate=lambda arrays: 0)
    assert "integers in 'extra' are too large" in caplog.text


def test_evaluate_gets_booleans_as_booleans():
    model = {"weights": np.array([1.0, 2.0, 4.0]), "used": np.array([False, False, True])}
    result = {**model, "weights": np.array([2.0, 4.0, 8.0])}
    Recorder("run", model, strategy="fedavg").add_round({"a": (result, 1)}, result)
    history = open_recording("run", evaluate=lambda arrays: arrays["weights"][arrays["used"]].sum())
    assert flce.estimate(history, method="multi-round").contributions == {"a": 4}


def test_an_unrecorded_array_that_is_random_stops_if_the_outputs_depend_on_it(caplog):
    class Shifted(nn.Linear):
        def __init__(self, share):
            super().__init__(3, 1)
            self.share = share
            self.register_buffer("phases", torch.rand(3), persistent=False)

        def forward(self, features):
            return super().forward(features + self.share * self.phases)

    write_recording("run")
    assert value("run", lambda: Shifted(0)) == value("run", nn.Linear(3, 1))
    assert not caplog.messages
    with pytest.raises(InputError, match="'phases', and the factory draws them at random"):
        open_recording("run", model=lambda: Shifted(1))


def test_a_buffer_outside_the_state_dict_can_be_recorded():
    model = Net()
    model.register_buffer("extra", torch.ones(2), persistent=False)
    assert value(train("run", model, lambda m: {**state(m), "extra": m.extra}), model) == plain(Net())


def test_weights_that_only_the_given_model_ties_are_refused():
    untied = Net()
    untied.second.weight = nn.Parameter(torch.eye(4))
    with pytest.raises(InputError, match=r"ties 'first\.weight' to 'second\.weight'"):
        value(train("run", untied), Net())


def test_a_list_in_another_order_is_refused():
    with pytest.raises(InputError, match="order of its state_dict"):
        value(train("run", Net(), lambda model: listed(state)(model)[::-1]), Net())


@pytest.mark.parametrize("model", [None, Net(norm=True)])
def test_statistics_without_names_stay_out_of_cosine_gradient(model, caplog):
    train("run", Net(norm=True), listed(state))
    assert value("run", model, "cosine-gradient") == plain(Net(norm=True), utility="cosine-gradient")
    assert not caplog.messages


def test_statistics_that_only_the_model_can_identify_are_pointed_out(caplog):
    train("run", Net(norm=True), lambda m: [a for a in state(m).values() if a.is_floating_point()])
    assert value("run", Net(norm=True), "cosine-gradient") == plain(Net(norm=True), utility="cosine-gradient")
    assert not caplog.messages
    value("run", None, "cosine-gradient")
    assert "positions '4', '5' may be" in caplog.text


@pytest.mark.parametrize("method", ["multi-round", "one-round", "gtg-shapley"])
def test_an_evaluate_that_ignores_its_arrays_is_pointed_out(method, caplog):
    write_recording("run")
    flce.estimate(open_recording("run", evaluate=lambda arrays: accuracy(initial())), method=method)
    assert "Every model got the same score" in caplog.text


def test_an_evaluate_without_a_score_is_refused():
    write_recording("run")
    with pytest.raises(InputError, match="no finite score"):
        open_recording("run", evaluate=lambda arrays: np.nan)


def differences(sign=1):
    replies, result = play(initial())
    return {
        name: ({key: sign * (local[key] - initial()[key]) for key in local}, weight)
        for name, (local, weight) in replies.items()
    }, result


@pytest.mark.parametrize("sign", [1, -1])
def test_weight_differences_are_refused_and_the_round_can_be_given_again(sign):
    recorder = Recorder("run", initial())
    with pytest.raises(InputError, match="round 1 sent weight differences"):
        recorder.add_round(*differences(sign))
    recorder.add_round(*play(initial()))
    assert recorder.n_rounds == 1


@pytest.mark.parametrize("evaluate", [None, accuracy])
def test_stored_weight_differences_are_refused(evaluate, monkeypatch):
    monkeypatch.setattr("flce.recording.writer.refuse_differences", lambda replies: None, raising=False)
    Recorder("run", initial(), strategy="fedavg").add_round(*differences())
    with pytest.raises(InputError, match="round 1 sent weight differences"):
        flce.estimate(open_recording("run", evaluate=evaluate))


def test_weight_differences_are_noticed_under_any_strategy_and_from_a_single_client(caplog):
    start, first, second = np.random.default_rng(0).normal(size=(3, 50)) * [[1], [0.01], [0.01]]
    recorder = Recorder("run", [start], strategy="fedadam")
    with pytest.raises(InputError, match="weight differences"):
        recorder.add_round({"a": ([first], 1), "b": ([second], 1)}, [start + 0.1 * np.sign(first + second)])
    recorder.add_round({"a": ([start + first], 1), "b": ([second], 1)}, [start + 0.1])
    list(open_recording("run"))
    assert "'b' sent models of less than half" in caplog.text
