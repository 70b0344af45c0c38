"""What each client's data was worth to a federated model, and how sure that figure is.

The names in `__all__` are the public API. Every other module is internal and may change.
"""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

# A checkout without symbolic links, as on Windows, has pipelines/, tracking/ and configs/ beside flce/.
if (Path(__file__).parent / "pipelines").is_file():
    __path__.append(str(Path(__file__).parents[1]))

if TYPE_CHECKING:
    from flce.api import estimate
    from flce.audit.payouts import Payouts, divide_pot
    from flce.core.errors import InputError
    from flce.core.game import Game
    from flce.core.valuation import Valuation
    from flce.data.arrays.load import load_arrays
    from flce.data.attacks.catalogue import attack
    from flce.data.federation import Federation
    from flce.data.load.federation import load_dataset
    from flce.data.tables.load import load_table
    from flce.estimators.estimate import Estimate
    from flce.estimators.rounds import Rounds
    from flce.estimators.traits import method
    from flce.extensions.vertical.load import load_vertical
    from flce.games.table import read_utilities
    from flce.live.connect import connect
    from flce.pipelines.python.calls import benchmark, compare, report, track, tune
    from flce.pipelines.python.ledger import Ledger
    from flce.recording import Recorder, open_recording
    from flce.testing.checks import check_method
    from flce.training.strategies import Strategy
    from flce.valuing.saved import load_valuation, save_valuation

# Imported on first use, so that `import flce` and `flce --help` do not wait for torch.
_MODULES = {
    "Estimate": "estimators.estimate",
    "Federation": "data.federation",
    "Game": "core.game",
    "InputError": "core.errors",
    "Ledger": "pipelines.python.ledger",
    "Payouts": "audit.payouts",
    "Recorder": "recording",
    "Rounds": "estimators.rounds",
    "Strategy": "training.strategies",
    "Valuation": "core.valuation",
    "attack": "data.attacks.catalogue",
    "benchmark": "pipelines.python.calls",
    "check_method": "testing.checks",
    "compare": "pipelines.python.calls",
    "connect": "live.connect",
    "divide_pot": "audit.payouts",
    "estimate": "api",
    "load_arrays": "data.arrays.load",
    "load_dataset": "data.load.federation",
    "load_table": "data.tables.load",
    "load_valuation": "valuing.saved",
    "load_vertical": "extensions.vertical.load",
    "method": "estimators.traits",
    "open_recording": "recording",
    "read_utilities": "games.table",
    "report": "pipelines.python.calls",
    "save_valuation": "valuing.saved",
    "track": "pipelines.python.calls",
    "tune": "pipelines.python.calls",
}
__all__ = [
    "Estimate",
    "Federation",
    "Game",
    "InputError",
    "Ledger",
    "Payouts",
    "Recorder",
    "Rounds",
    "Strategy",
    "Valuation",
    "attack",
    "benchmark",
    "check_method",
    "compare",
    "connect",
    "divide_pot",
    "estimate",
    "load_arrays",
    "load_dataset",
    "load_table",
    "load_valuation",
    "load_vertical",
    "method",
    "open_recording",
    "read_utilities",
    "report",
    "save_valuation",
    "track",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'flce' has no attribute {name!r}")
    return pkgutil.resolve_name(f"flce.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
