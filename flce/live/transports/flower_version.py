"""flce builds on parts of Flower that are not public, so it runs only with the versions that were tested."""

import os
from importlib import metadata

from flce.core.errors import InputError

TESTED = ("1.42.0",)


def require_flower() -> None:
    """Call it before importing Flower, which then neither reports to its makers nor looks for updates."""
    found = next((each.version for each in metadata.distributions(name="flwr")), None)
    if found not in TESTED:
        raise InputError(
            f"This needs Flower {' or '.join(TESTED)}, and {found or 'none'} is installed. Install it with: "
            'pip install "flce[flower]"'
        )
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
