"""Programs that call those of SciPy's filters and distances which have SciPy's very bits."""

from differential.sizes import around_edges
from differential.writer import Writer

_IMPORTS = ["from scipy import ndimage, signal", "from scipy.spatial import distance"]
_MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]


def _image_filter(g, x, ndim):
    axis, extreme = g.rng.randrange(-ndim, ndim), g.one_of("minimum", "maximum")
    line = g.one_of("[1, 2, 1]", "[0.5, 0, -0.5]", "[0.25, 1, 0, 3]", f"{g.variable('m')}[:5] / 8")
    block = line if ndim == 1 else g.one_of("[[0, 1, 0], [2, 0.5, -1]]", f"{g.variable('nm')}[:3, :2] / 8")
    size = g.one_of("2", "3", "3", "6", "25")
    name, arguments = g.one_of(
        ("gaussian_filter", g.one_of("0.5", "1.5", "1, order=1")), ("gaussian_laplace", "0.75"), ("laplace", "None"),
        (g.one_of("sobel", "prewitt"), axis), ("uniform_filter", size), ("uniform_filter1d", f"{size}, {axis}"),
        (g.one_of("correlate1d", "convolve1d"), f"{line}, {axis}"), (g.one_of("correlate", "convolve"), block),
        (f"{extreme}_filter", f"{size}, origin={g.one_of(0, -1)}"),
    )  # fmt: skip
    call = f"ndimage.{name}({x}, {arguments}, mode={g.one_of(*_MODES)!r}, cval={g.one_of('0', '2', 'c')})"
    return f"({call} + 0)" if name.startswith(extreme) else call  # the sign of an extreme zero is not fixed


def _recursive_filter(g, x, ndim):
    axis = g.rng.randrange(-ndim, ndim)
    return g.one_of(
        f"signal.lfilter([0.5], [1, -0.5], {x}, {axis})",
        f"signal.lfilter({g.variable('m')}[:3] / 8, [c, 0.25, 0.125], {x}, {axis})",
        f"signal.sosfilt([[0.25, 0.5, 0.25, 1, -0.5, 0.25], [1, t, 0, 1, 0.1, 0]], {x}, {axis})",
    )


def _distances(g):
    metric, points = g.one_of("cityblock", "euclidean", "chebyshev", "hamming"), f"np.sign({g.value('nm')})[:70]"
    return g.one_of(
        f"distance.pdist({points}, {metric!r})", f"distance.cdist({points}, np.sign({g.variable('nm')}), {metric!r})"
    )


def filtered(g):
    """A statement or a loop that filters an array."""
    shape = g.one_of("n", "nm", "nm")
    x, ndim = g.variable(shape), len(shape)
    either = g.one_of(*[[_image_filter]] * 3, [_recursive_filter])[0]
    return g.one_of(
        *[lambda: [g.result(either(g, g.value(shape), ndim))]] * 2,
        lambda: [g.result(g.mixed(either(g, _image_filter(g, x, ndim), ndim), g.atom(shape)))],
        lambda: [f"{x}[...] = {_image_filter(g, x, ndim)}"],
        lambda: ["for _ in range(count * 4):", f"    {x}[...] = np.clip({either(g, x, ndim)}, -9, 9) + 0"],
        lambda: [f"if ({x} > 0).sum() % 2:", f"    {g.result(either(g, x, ndim))}"],
        lambda: [g.result(_distances(g))],
    )


def generated(rng):
    g = Writer(rng)
    g.helpers += _IMPORTS
    body = [line for _ in range(g.one_of(1, 1, 2)) for line in filtered(g)]
    n, m = (rng.choice(around_edges(4, most)) for most in (129, 65))
    n, m = g.one_of(0, 1, 2, 5, n, n, n, n, n, n), g.one_of(1, 2, 3, m, m, m)
    grows = g.chance(0.3)
    calls = [(n + 3 * grows * call, m + grows * call, count) for call, count in enumerate((3, 3, 4, 7))]
    return g.script(body, calls, special=g.chance(0.3))
