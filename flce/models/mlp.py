"""The perceptron of Chen et al. (2024): one hidden ReLU layer."""

import math

from torch import Tensor, nn

from flce.data.federation import Federation
from flce.models.learner import Learner
from flce.training.settings import Training


class MLP(Learner):
    """The fast engines rely on the flat order: hidden weight, hidden bias, output weight, output bias."""

    def __init__(self, federation: Federation, training: Training) -> None:
        super().__init__(federation.task, training.lr)
        self.hidden = nn.Linear(math.prod(federation.input_shape), training.hidden)
        self.output = nn.Linear(training.hidden, federation.n_outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features.flatten(1)).relu())
