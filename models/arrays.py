"""The arrays that runners and samplers exchange on the host."""

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
TokenIds = NDArray[np.int64]
