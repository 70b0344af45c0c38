"""The small convolutional network of Geimer et al.: LeNet-5's layers, with ReLU and max pooling."""

from torch import Tensor, nn
from torch.nn import functional

from flce.core.errors import InputError
from flce.core.tasks import AnyTask
from flce.models.built_in import BuiltInModel


class CNN(BuiltInModel):
    """Two 5×5 convolutions of 6 and 16 channels, each pooled by 2, then layers of 120 and 84 units."""

    def __init__(self, task: AnyTask, input_shape: tuple[int, ...], n_outputs: int, lr: float) -> None:
        super().__init__(task, lr)
        if len(input_shape) != 3 or min(input_shape[1:]) < 16:
            raise InputError(
                "The cnn model needs images of shape (channels, height, width), at least 16 pixels a side, "
                f"but a row has shape {input_shape}. Use --model mlp."
            )
        height, width = (((side - 4) // 2 - 4) // 2 for side in input_shape[1:])
        self.convolutions = nn.ModuleList([nn.Conv2d(input_shape[0], 6, 5), nn.Conv2d(6, 16, 5)])
        self.hidden = nn.ModuleList([nn.Linear(16 * height * width, 120), nn.Linear(120, 84)])
        self.output = nn.Linear(84, n_outputs)

    def forward(self, features: Tensor) -> Tensor:
        for convolution in self.convolutions:
            # Pooling and ReLU commute, and this order leaves ReLU a quarter of the work.
            features = functional.max_pool2d(convolution(features), 2).relu()
        features = features.flatten(1)
        for layer in self.hidden:
            features = layer(features).relu()
        return self.output(features)
