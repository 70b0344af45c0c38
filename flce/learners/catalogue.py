"""Which learner makes the model that the settings name."""

import pkgutil

from flce.clients.clients import Clients
from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.progress import Progress
from flce.core.scikit import has_scikit_interface
from flce.learners.federated import FederatedLearner
from flce.learners.learner import Learner
from flce.learners.scikit import ScikitLearner
from flce.learners.stepwise import StepwiseLearner
from flce.models.catalogue import model_factory
from flce.models.scikit import makes_scikit_model
from flce.models.stepwise.catalogue import step_model_named
from flce.settings import Settings

WITHOUT_ROUNDS = "flce.extensions.vertical.learner:TorchInOnePlace"
"""What trains a torch model for clients that cannot train in rounds."""


def choose_learner(clients: Clients, settings: Settings, progress: Progress) -> Learner:
    if step_model_named(settings.model):
        return StepwiseLearner(clients, settings, progress)
    has_rounds = offers(clients.kind, Need.ROUNDS)
    for_torch: type[Learner] = FederatedLearner if has_rounds else pkgutil.resolve_name(WITHOUT_ROUNDS)
    if isinstance(settings.model, str) and ":" not in settings.model:
        return for_torch(clients, settings, progress)
    if not has_scikit_interface(model_factory(settings)):
        # Only calling a function shows what it makes, and a torch model can be too costly to build twice.
        try:
            learner = for_torch(clients, settings, progress)
            _ = learner.training_settings
            return learner
        except InputError:
            if not makes_scikit_model(clients.schema, settings):
                raise
    return ScikitLearner(clients, settings, progress)
