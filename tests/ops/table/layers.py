import numpy as np
from ops.cases import case, data
from ops.table.numeric_inputs import routed

from jitfuse import nn


def layers(rank):
    x, w = data(2, 3, *[6] * rank, dtype=np.float32), data(4, 3, *[3] * rank, dtype=np.float32)
    conv, largest, mean = (routed(getattr(nn, f"{name}{rank}d")) for name in ("conv", "max_pool", "avg_pool"))
    return case(lambda x, w: (conv(x, w, padding=1) + 0, largest(x, 2), mean(x, 2) + 0), x, w, strides=False)


CASES = [
    *map(layers, (1, 2, 3)),
    case(lambda x: routed(nn.batch_one_hot)(x, [2, 1], [0, 1, 1]), data(5, 2, dtype=np.int32) % 2),
]
