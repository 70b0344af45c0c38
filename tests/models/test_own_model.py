"""Building a user's model, and what its mistakes are answered with."""

import json
import subprocess
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn

import flce
from flce.core.errors import InputError
from flce.engines.batched.engine import BatchedEngine
from flce.engines.reference import ReferenceEngine
from flce.models.flat import count_trainable, flatten
from flce.models.settings import ModelSettings
from tests.engines import modules
from tests.engines.jobs import MEMBERS, batches_of, engine_for, images, job_for, starts
from tests.federations import make_federation


def test_the_cnn_has_the_parameters_of_lenet():
    job = job_for(images((3, 32, 32)), model="cnn")
    assert count_trainable(job.model) == 62_006 - 7 * 85  # LeNet on CIFAR-10, less seven of its classes.


def test_a_model_is_imported_from_the_working_folder(tmp_path, importable):
    (tmp_path / "own_nets").mkdir()
    importable(
        "own_nets/small", "from torch import nn\ndef make(n_features): return nn.Linear(n_features, 1)"
    )
    assert count_trainable(job_for(model="own_nets.small:make").model) == 5


def test_a_factory_is_offered_what_it_names_and_options_win():
    seen = {}

    def factory(task, input_shape, n_features, n_outputs, lr, hidden, *, drop_rate=0, **others):
        seen.update(locals())
        return nn.Sequential(nn.Flatten(), nn.Linear(n_features, n_outputs))

    job_for(images((2, 3, 4)), model=factory, lr=0.5, model_options={"drop-rate": 1, "hidden": 7, "x": 2})
    del seen["seen"]
    assert seen == {
        **{"task": "multiclass", "input_shape": (2, 3, 4), "n_features": 24, "n_outputs": 3, "lr": 0.5},
        **{"hidden": 7, "drop_rate": 1, "others": {"x": 2}},
    }


def test_a_factorys_own_default_stands_until_the_setting_is_given():
    def factory(hidden=3):
        return nn.Sequential(nn.Linear(4, hidden), nn.Linear(hidden, 1))

    unset, given = job_for(model=factory), job_for(model=factory, hidden=16)
    assert (unset.model.network[0].out_features, unset.ignored_settings) == (3, {"hidden"})
    assert (given.model.network[0].out_features, given.ignored_settings) == (16, set())


def test_a_setting_that_cannot_reach_the_model_is_warned_of(caplog):
    job_for(model=modules.with_dropout, lr=0.5)
    assert not caplog.messages
    job_for(model=modules.Lit, lr=0.5)
    assert caplog.messages == ["The setting lr has no effect: the model's factory does not take it."]


@pytest.mark.parametrize("model", ["mlp", modules.Lit, lambda: nn.LazyLinear(1)])
def test_initial_weights_depend_on_the_seed_alone(model):
    first = flatten(job_for(model=model).model)
    torch.rand(1)
    assert torch.equal(flatten(job_for(model=model).model), first)
    assert not torch.equal(flatten(job_for(model=model, seed=1).model), first)


def test_an_instance_gives_the_initial_weights_and_is_left_as_it_was():
    instance = modules.with_batch_norm(4, 1).double().eval()
    before = flatten(instance)
    job = job_for(model=instance)
    assert torch.equal(flatten(job.model), before)
    assert (
        engine_for(BatchedEngine, job).updates(starts(job), MEMBERS, batches_of(job))[0, 0, -1] == 3
    )  # Batches seen.
    assert torch.equal(flatten(instance), before)
    assert not instance.training
    assert instance[0].weight.dtype == torch.float64


@pytest.mark.parametrize("lightning", [False, True])
@pytest.mark.parametrize(
    ("task", "width", "head"),
    [
        ("binary", 1, nn.Flatten(0)),
        ("binary", 1, nn.Sequential(nn.Sigmoid(), nn.Flatten(0))),
        ("binary", 2, nn.Identity()),
        ("binary", 2, nn.Softmax(dim=1)),
        ("multiclass", 3, nn.Softmax(dim=1)),
        ("multiclass", 3, nn.LogSoftmax(dim=1)),
    ],
)
def test_outputs_in_any_usual_form_score_as_their_logits_do(task, width, head, lightning):
    federation = make_federation(task)
    linear = nn.Linear(4, width)
    model = nn.Sequential(linear, head)
    if lightning:
        model = modules.Lit(4)
        model.layers = nn.Sequential(linear, head)
    job = job_for(federation, model=model)
    logits = linear(torch.tensor(federation.test.features)).detach()
    logits = torch.cat([0 * logits, logits], dim=1) if width == 1 else logits
    targets = torch.tensor(federation.test.targets)
    scores = dict(
        zip(
            job.metrics,
            engine_for(BatchedEngine, job).score(flatten(job.model)[None], job.test)[0].tolist(),
            strict=True,
        )
    )
    assert scores["accuracy"] == pytest.approx((logits.argmax(dim=1) == targets).double().mean().item())
    assert -scores["log-loss"] == pytest.approx(nn.functional.cross_entropy(logits, targets).item(), abs=1e-5)


class NoStep(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, features):
        return self.layer(features)


def with_a_huge_integer():
    model = nn.Linear(4, 1)
    model.register_buffer("key", torch.tensor(2**40 + 1))
    return model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "mpl"}, "Did you mean 'mlp'.*package.module:Factory"),
        ({"model": "nets.py:Net"}, r"without \.py"),
        ({"model": "some/folder/nets:Net"}, "working folder"),
        ({"model": "no_such_nets:Net"}, "No module named 'no_such_nets'"),
        ({"model": "torch.nn:Net"}, "no attribute 'Net'"),
        ({"model": "torch:pi"}, "name a class or function"),
        ({"model": "cnn"}, r"needs images.*\(4,\)"),
        ({"model_options": {"depth": 2}}, "mlp has no option 'depth'"),
        ({"model": nn.Linear(4, 1), "model_options": {"bias": False}}, "no option 'bias'"),
        ({"model": modules.with_batch_norm, "model_options": {"momentun": 1}}, "Did you mean 'momentum'"),
        ({"model": nn.Linear}, "--model-option in_features=VALUE"),
        ({"model": lambda: 1 / 0}, r"failed at test_own_model.py:\d+ \(ZeroDivisionError"),
        ({"model": lambda: None}, "returns NoneType"),
        ({"model": nn.ReLU()}, "no trainable parameters"),
        ({"model": nn.Linear(7, 1)}, r"shape \(rows, 4\).*n_features"),
        ({"model": nn.Linear(4, 3)}, r"shape \(5, 3\).*needs \(5, 1\)"),
        ({"model": nn.GRU(4, 1)}, "returns tuple"),
        ({"model": lambda: torch.jit.script(nn.Linear(4, 1))}, "TorchScript"),
        ({"model": NoStep}, "has no training_step"),
        ({"model": with_a_huge_integer}, "key holds values that float32 cannot"),
    ],
)
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_mistake_in_the_model_is_named(settings, message, importable):
    with pytest.raises(InputError, match=message):
        job_for(**settings)


def test_an_error_in_the_models_file_is_located(importable):
    importable("broken_nets", "import torch\nundefined_name\n")
    with pytest.raises(InputError, match=r"broken_nets.py:2 \(NameError"):
        job_for(model="broken_nets:Net")


@pytest.mark.parametrize("engine", [BatchedEngine, ReferenceEngine])
def test_a_mistake_in_the_training_step_is_named(engine):
    class IntegerTargets(modules.Lit):
        def training_step(self, batch, batch_idx):
            return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    job = job_for(model=IntegerTargets)
    with pytest.raises(InputError, match=r"failed at test_own_model.py:\d+ .*Long.*int64 classes"):
        engine_for(engine, job).updates(starts(job), MEMBERS, batches_of(job))


def test_settings_have_a_json_form_that_names_objects():
    options = {"activation": nn.ReLU, "widths": (np.int64(2), 3), "loss": nn.MSELoss()}
    settings = ModelSettings(model=modules.Lit, model_options=options, metric=modules.plain)
    logged = json.loads(json.dumps(settings.model_dump(mode="json")))
    assert logged["model"] == "tests.engines.modules:Lit"
    assert logged["metric"] == "tests.engines.modules:plain"
    assert logged["model_options"] == {
        "activation": "torch.nn.modules.activation:ReLU",
        "widths": [2, 3],
        "loss": "<torch.nn.modules.loss:MSELoss instance>",
    }
    assert ModelSettings(model=nn.Linear(1, 1)).model_dump(mode="json")["model"].endswith(":Linear instance>")


def test_the_settings_do_not_import_torch():
    code = "import sys, flce.models.settings; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=flce.__path__[0] + "/..")


def test_an_own_copy_of_the_mlp_earns_what_the_mlp_does_and_is_cached():
    def own(n_features, n_outputs):
        return nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Linear(16, n_outputs))

    federation, settings = make_federation(), {"rounds": 2, "utility": "log-loss", "engine": "batched"}
    expected = flce.estimate(federation, **settings).contributions
    first, second = (flce.estimate(federation, model=own, **settings) for _ in range(2))
    assert first.contributions == pytest.approx(expected, abs=1e-5)
    assert (first.trained, second.trained) == (7, 0)
