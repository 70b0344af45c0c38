"""Training the joint model: that of all members together, on all their rows, under the first seed."""

from typing import cast

from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.owners import Owners
from flce.core.progress import Progress, quietly
from flce.core.user_code import summarise
from flce.data.intake import Intake
from flce.joint.model import JointModel
from flce.joint.predictor import NotStorable
from flce.rounds.history import History
from flce.settings import Settings
from flce.sources.open import clients_of, kind_of, learner_of
from flce.sources.source import Source


class JointTraining:
    """It happens once, during the valuation or after it. Whatever goes wrong in it, the valuation stands."""

    def __init__(self, subject: object, settings: Settings) -> None:
        self._subject, self._settings = subject, settings
        self._outcome: JointModel | NotStorable | None = None
        self.rows: dict[str, int | None] = {}
        """Once it is trained: by owner, the rows that it learnt from, if their number is known."""

    def alongside(self, valued: Source) -> None:
        """Train it now, if that saves exchanges with live sites. Each seed's source may be given."""
        if valued.settings.seed == self._settings.seed and valued.scheduler.has_room and valued.engine:
            self._train_once()

    def model(self, engine: str | None) -> JointModel:
        """Return the model, or raise `NotStorable`. `engine` is the valuation's."""
        if engine is None and offers(kind_of(self._subject), Need.TRAINING):
            raise NotStorable("The utility trains no model. Use a test metric such as accuracy.")
        with quietly():  # The valuation has given the same advice.
            self._train_once()
        if not isinstance(self._outcome, JointModel):
            raise cast(NotStorable, self._outcome)
        return self._outcome

    def _train_once(self) -> None:
        try:
            self._outcome = self._outcome or self._train()
        except Exception as error:  # Users' models can raise anything.
            self._outcome = as_reason(error, "Training it on all rows failed")

    def _train(self) -> JointModel:
        if isinstance(history := self._subject, History):
            self.rows = dict.fromkeys(Owners(self._settings.owners, history.clients).names)
            return JointModel(history.last_predictor(), Intake())
        clients = clients_of(self._subject).undivided()
        settings = self._settings.with_defaults(clients.schema.defaults)
        owners = dict(Owners(settings.owners, clients.names).names)
        if settings.applicant:  # It is valued, but is no member.
            clients = clients.without(owners.pop(settings.applicant))
        rows, join = clients.describe()["rows"], sum if offers(clients.kind, Need.OWN_ROWS) else max
        self.rows = {owner: join([rows[name] for name in names]) for owner, names in owners.items()}
        return JointModel(learner_of(clients, settings, Progress()).joint_predictor(), clients.intake)


def as_reason(error: Exception, what_failed: str) -> NotStorable:
    if isinstance(error, NotStorable):
        return error
    return NotStorable(f"{what_failed}. {error if isinstance(error, InputError) else summarise(error) + '.'}")
