"""What changes a job's part of the cache key, and what does not."""

import dataclasses
import linecache
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from flce.core.user_code import resolve
from flce.models.fingerprint import code_digest
from flce.training.settings import Training
from flce.training.strategies import STRATEGIES, FedAvgM
from tests.engines import modules
from tests.engines.jobs import images, job_for
from tests.processes import finish, start

NETS = """
import dataclasses, functools, logging, threading
import pytorch_lightning as pl, torch
import key_helpers

SCALE = 2.0
KINDS = {"alpha", "beta", "gamma", "delta"}
log = logging.getLogger(__name__)
lock = threading.Lock()

@dataclasses.dataclass
class Config:
    shift: float = 0.25

@functools.cache
def factor():
    return 1.5

class Block(torch.nn.Linear):
    power = 3

    @property
    def gain(self):
        return 4.5

    def forward(self, x):
        return super().forward(x).relu() * self.power * self.gain

class Net(pl.LightningModule):
    def __init__(self, n_features, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.config = Config()
        self.layers = torch.nn.Sequential(Block(n_features, 1), torch.nn.Dropout(0.125))
        self.layers.register_forward_hook(lambda module, inputs, outputs: outputs + 8.5)

    @torch.enable_grad()
    def forward(self, x):
        with lock:
            log.debug("%s", "x" in KINDS or "y" in {"one", "two", "three"})
        return key_helpers.squash(self.layers(x * SCALE + self.config.shift)) * factor()  # A comment.

    def training_step(self, batch):
        from key_losses import loss
        return loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.75)

def metric(outputs, targets, margin=0.375):
    return -(outputs - targets - margin).abs().mean()

UNRELATED = 11
"""
FILES = {
    "key_nets": NETS,
    "key_helpers": "def squash(x): return x.tanh()\ndef unused(): return 12",
    "key_losses": "def loss(outputs, targets): return (outputs[:, 0] - targets).square().mean()",
}
TEST_DIGEST = "the test rows"
OWN = {"model": "key_nets:Net", "metric": "key_nets:metric"}


@pytest.fixture
def key_after(importable):
    def edit(old="", new=""):
        assert any(old in source for source in FILES.values())
        for name, source in FILES.items():
            importable(name, source.replace(old, new))
        return job_for(**OWN).fingerprint(TEST_DIGEST)

    return edit


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".relu()", ".sin()"),
        ("SCALE = 2.0", "SCALE = 3.0"),
        ("0.25", "0.5"),
        ("1.5", "2.5"),
        ("power = 3", "power = 2"),
        ("4.5", "5.5"),
        ("0.125", "0.5"),
        ("8.5", "9.5"),
        ("rate=0.1", "rate=0.2"),
        ("x * SCALE", "x / SCALE"),
        ("0.75", "0.5"),
        ("x.tanh()", "x.sin()"),
        (".square()", ".abs()"),
        ("0.375", "0.5"),
        (".abs().mean()", ".abs().max()"),
    ],
)
def test_editing_code_that_the_model_or_metric_reaches_changes_the_key(old, new, key_after):
    assert key_after(old, new) != key_after()


@pytest.mark.parametrize(
    ("old", "new"),
    [("A comment.", "Another.\n\n"), ("UNRELATED = 11", "UNRELATED = 13"), ("return 12", "pass")],
)
def test_other_edits_leave_the_key(old, new, key_after):
    assert key_after(old, new) == key_after()


def write_the_key():
    Path("key.txt").write_text(job_for(**OWN).fingerprint(TEST_DIGEST))


@pytest.mark.slow
def test_another_process_finds_the_same_key(key_after):
    """It hashes strings in another order."""
    expected = key_after()
    assert finish(start(write_the_key)) == 0 and Path("key.txt").read_text() == expected


def test_code_with_no_file_has_a_key():
    def key(body):
        cell = {"nn": nn}
        exec(f"class Net(nn.Linear):\n def forward(self, x): return {body}\nmake = lambda: Net(4, 1)", cell)
        return job_for(model=cell["make"]).fingerprint(TEST_DIGEST)

    assert key("super().forward(x)") == key("super().forward(x)") != key("-super().forward(x)")


def test_a_value_that_is_set_at_run_time_counts(key_after):
    before = key_after()
    sys.modules["key_nets"].SCALE = 3.0
    assert job_for(**OWN).fingerprint(TEST_DIGEST) != before


def test_a_file_that_was_edited_after_its_import_does_not_speak_for_the_running_code(key_after):
    edited = key_after(".relu()", ".sigmoid()")
    key_after()
    Path("key_nets.py").write_text(NETS.replace(".relu()", ".sigmoid()"))
    assert job_for(**OWN).fingerprint(TEST_DIGEST) != edited


def test_a_library_that_pip_put_in_a_target_folder_is_not_walked_through(importable):
    Path("library-1.0.dist-info").mkdir()
    Path("library-1.0.dist-info/RECORD").write_text("library.py,,\n")
    for module, is_walked in (("library", False), ("own", True)):
        importable(module, "COUNT = 0\ndef f(): return COUNT")
        function = resolve("metric", f"{module}:f")
        before = code_digest(None, function)
        function.__globals__["COUNT"] = 1
        assert (code_digest(None, function) != before) == is_walked


def test_code_that_nests_deeper_than_pythons_stack_is_digested_to_its_end(importable):
    chain = "".join(f"def f{i}(): return f{i + 1}()\n" for i in range(2000))
    importable("vendored", f"{chain}def f2000(): return COUNT\nCOUNT = 0")
    function = resolve("metric", "vendored:f0")
    before = code_digest(None, function)
    function.__globals__["COUNT"] = 1
    assert code_digest(None, function) != before


def test_an_instances_weights_and_what_is_frozen_count():
    instance, keys = nn.Linear(4, 1), []
    for change in (
        lambda: None,
        lambda: None,
        lambda: nn.init.zeros_(instance.bias),
        lambda: instance.bias.requires_grad_(False),
    ):
        change()
        keys.append(job_for(model=instance).fingerprint(TEST_DIGEST))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_every_setting_that_reaches_training_counts():
    changes = [
        {},
        *(
            {name: 3}
            for name in ("hidden", "lr", "seed", "rounds", "local_epochs", "batch_size", "clip_norm")
        ),
        {"checkpoint": "best"},
        {"client_fraction": 0.5},
        {"metric": torch.dist},
        {"strategy": "fedavgm"},
        {"strategy": "fedavgm", "strategy_options": {"momentum": 0.5}},
        {"model": modules.with_batch_norm},
        {"model": modules.with_batch_norm, "lr": 3},
        {"model": modules.with_batch_norm, "model_options": {"momentum": 0.5}},
    ]
    assert len({job_for(**change).fingerprint(TEST_DIGEST) for change in changes}) == len(changes)


def test_a_setting_that_the_model_ignores_does_not_count():
    for federation, model, ignored in [(images(), "cnn", "hidden"), (None, modules.Lit, "lr")]:
        keys = {
            job_for(federation, model=model, **setting).fingerprint(TEST_DIGEST)
            for setting in ({}, {ignored: 3})
        }
        assert len(keys) == 1


def test_a_release_can_add_settings_and_options_and_keep_the_key():
    class Later(Training):
        novelty: int = 0

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class LaterStrategy(FedAvgM):
        nesterov: bool = False

    job = job_for(strategy="fedavgm")
    later = dataclasses.replace(job, training=Later.parse(job.training.given()), strategy=LaterStrategy())
    assert later.fingerprint(TEST_DIGEST) == job.fingerprint(TEST_DIGEST)


def test_the_defaults_that_keys_leave_out_have_not_changed():
    """Changing one of these would let old entries answer for new settings: raise the cache's FORMAT too."""
    settings = {"hidden": 16, "lr": 0.01, "seed": 0, "rounds": 20, "local_epochs": 1, "batch_size": 32}
    settings |= {"strategy": "fedavg", "checkpoint": "last", "client_fraction": 1, "selection": "uniform"}
    assert (settings | {"clip_norm": None, "noise_multiplier": 0}).items() <= Training().model_dump().items()
    moments = {"beta1": 0.9, "beta2": 0.99, "tau": 1e-3}
    options = {
        "fedavgm": {"server_lr": 1, "momentum": 0.9},
        "fedadagrad": {"server_lr": 0.1, "tau": 1e-3},
        "fedadam": {"server_lr": 0.1, **moments},
        "fedyogi": {"server_lr": 0.01, **moments},
        "fedtrimmedavg": {"trim": 0.2},
        "krum": {"malicious": 0, "keep": 1},
        "fedprox": {"mu": 0.01, "stragglers": 0},
    }
    for name, defaults in options.items():
        assert defaults.items() <= dataclasses.asdict(STRATEGIES[name]()).items()


@pytest.mark.parametrize(
    ("head", "call"),
    [
        ("import acts", "getattr(acts, NAME)(x)"),
        ("import acts", "vars(acts)[NAME](x)"),
        ("import acts", "acts.__dict__[NAME](x)"),
        ("import acts\ndef call(module, x): return module.squash(x)", "call(acts, x)"),
        ("import acts\nTABLE = {'all': acts}", "TABLE['all'].squash(x)"),
        ("import outer", "getattr(outer.acts, NAME)(x)"),
        ("import outer", "outer.on_demand(x)"),
        ("def find():\n import acts as other\n return getattr(other, NAME)", "find()(x)"),
        ("def find():\n from outer import acts as other\n return getattr(other, NAME)", "find()(x)"),
        ("from acts import squash", "globals()[NAME](x)"),
        ("from acts import squash", "eval(NAME)(x)"),
        ("import sys\nfrom acts import squash", "getattr(sys.modules[__name__], NAME)(x)"),
        ("import importlib", "importlib.import_module('acts').squash(x)"),
        ("import acts, types\nTABLE = types.MappingProxyType({NAME: acts.squash})", "TABLE[NAME](x)"),
        ("import acts\nscripted = torch.jit.script(acts.squash)", "scripted(x)"),
    ],
)
@pytest.mark.parametrize("role", ["model", "metric"])
def test_code_that_is_reached_without_being_named_counts(role, head, call, importable):
    def key(function):
        importable("deep", f"def squash(x): return x.{function}()")
        importable("acts", "from deep import squash")
        lazy = (
            "def __getattr__(name):\n if name == 'on_demand': return acts.squash\n raise AttributeError(name)"
        )
        importable("outer", "import acts\n" + lazy * ("on_demand" in call))
        importable(
            "indirect",
            f"import torch\nNAME = 'squash'\n{head}\n"
            f"class Net(torch.nn.Linear):\n def forward(self, x): return super().forward({call})\n"
            "def model(): return Net(4, 1)\n"
            f"def metric(x, targets): return {call}.mean()\n",
        )
        linecache.clearcache()  # TorchScript reads the source.
        return job_for(**{role: f"indirect:{role}"}).fingerprint(TEST_DIGEST)

    assert key("tanh") == key("tanh") != key("sin")
