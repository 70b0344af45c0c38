"""What the server and its clients both work out from an encoding."""

import numpy as np

from flce.data.encoding import Encoding
from flce.data.schema import EXAMPLE_ROWS, Schema


def schema_of(encoding: Encoding) -> Schema:
    example = np.zeros((EXAMPLE_ROWS, encoding.width), np.float32)
    return Schema(encoding.task, example, encoding.classes, encoding.target_scale)
