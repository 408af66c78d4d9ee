import numpy as np
from ops.cases import case, data
from ops.table.numeric_inputs import routed

from jitfuse.base import moving

GAPS = np.where(data(2, 9) > 4, np.nan, data(2, 9, seed=1))

CASES = [
    case(lambda x: routed(moving.rolling)(x, x, "sum", 2, 1, 2, 1, True), GAPS),
    case(lambda x, y: routed(moving.rolling)(x, y, "cov", 3, 0, 2, 1, False), data(9), data(9, seed=2)),
    case(lambda x: routed(moving.exponential)(x, x, 0.5, "mean", 1, True, False, False), GAPS),
    case(lambda x: (routed(moving.fill)(x, False, 1), routed(moving.fill)(x, True, 9)), GAPS),
    case(lambda x, ranks: routed(moving.at_ranks)(x, ranks, 4), data(9), np.arange(12).reshape(6, 2) % 4),
]
