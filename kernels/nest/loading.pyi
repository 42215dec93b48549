from typing import Any

import numpy as np

from fiberfuse.kernels.nest.spec import NestSpec

class Nest:
    spec: NestSpec
    def __init__(self, spec: NestSpec, dtype: np.dtype[Any], loops: int, gemm: int) -> None: ...
