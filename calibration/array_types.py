"""Short names for NumPy's arrays of numbers and of flags."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
