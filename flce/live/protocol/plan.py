"""The plan that a site approves: all that the server may ask of it."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from flce.data.checked import Checked
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings
from flce.live.protocol.messages import Request, StackTask
from flce.training.settings import Training

SITE_TRAINING = {
    "model", "model_options", "hidden", "lr", "local_epochs", "batch_size", "clip_norm", "noise_multiplier",
}  # fmt: skip
"""The training settings that a site acts on, besides the seed."""


class SitePlan(Checked):
    members: tuple[str, ...]
    table: dict[str, Any]
    """How the site reads its file: the fields of `TableSettings` that are not at their defaults."""
    seed: NonNegativeInt
    hold_out: bool
    """Whether the sites hold the test rows, and so are sent the models of coalitions that they are not in."""
    folds: int | None
    dealt_folds: int
    """The one number of folds into which the rows may be dealt afresh."""
    training: dict[str, Any]
    trains_portions: bool
    keeps_model: bool = False
    """Whether the operator keeps a joint model, for which the site trains on all its rows."""
    most_passes: PositiveInt
    rounds: PositiveInt
    method: str
    exposes_updates: bool
    """Whether another member could work out the site's updates. The site cannot check these last three."""

    def departure(self, request: Request) -> str | None:
        """Name the first thing in which a request departs from the plan, if it does."""
        if request.kind == "finish":
            return None
        table = TableSettings.parse(self.table)
        targets = [request.table.get("target"), *(each.columns[0].name for each in request.encodings)]
        used = {header_key(column.name) for each in request.encodings for column, _ in each.used}
        deals = [*request.deals, *(task.deal for task in request.tasks if task.deal)]
        agrees = {
            "target": all(header_key(str(name)) == header_key(table.required_target()) for name in targets),
            "times": all(each.time == table.time for each in request.encodings),
            "columns": {**request.table, "as_is": ()} == {**self.table, "as_is": ()}
            and used.isdisjoint(map(header_key, table.ignore)),
            "seed": request.seed == self.seed,
            "test rows": (request.hold_out, request.folds) == (self.hold_out, self.folds),
            "folds": all(deal.folds == self.dealt_folds for deal in deals),
            "training": all(map(self._trains_as_planned, request.tasks)),
            "parts of the rows": self.trains_portions or not any(task.portion for task in request.tasks),
            "joint model": self.keeps_model or not any(task.is_joint for task in request.tasks),
        }
        return next((what for what, holds in agrees.items() if not holds), None)

    def _trains_as_planned(self, task: StackTask) -> bool:
        return site_training(task.settings) == self.training


def site_training(training: Training) -> dict[str, Any]:
    return training.model_dump(mode="json", include=SITE_TRAINING)
