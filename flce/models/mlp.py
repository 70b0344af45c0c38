"""The perceptron of Chen et al. (2024): one hidden ReLU layer."""

from torch import Tensor, nn

from flce.core.tasks import AnyTask
from flce.models.built_in import BuiltInModel


class MLP(BuiltInModel):
    """The fast engines rely on the flat order: hidden weight, hidden bias, output weight, output bias."""

    def __init__(self, task: AnyTask, n_features: int, hidden: int, n_outputs: int, lr: float) -> None:
        super().__init__(task, lr)
        self.hidden = nn.Linear(n_features, hidden)
        self.output = nn.Linear(hidden, n_outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features.flatten(1)).relu())
