"""torch.compile runs the workloads in NumPy's place, or as they would be written in PyTorch.

A long loop stays in Python around a compiled body, as torch.compile would write out every turn of it.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
import torch_workloads
import workloads
from gpu_cases import CASES, map_arrays
from gpu_system import Call, System

compiled = functools.partial(torch.compile, dynamic=False, fullgraph=True)


def haversine(lat1, lon1, lat2, lon2):
    p1, p2 = lat1.deg2rad(), lat2.deg2rad()
    a = ((p2 - p1) / 2).sin() ** 2 + p1.cos() * p2.cos() * ((lon2 - lon1).deg2rad() / 2).sin() ** 2
    return 2 * 6371.0 * a.sqrt().arcsin()


def grey(image):
    rgb = image.float()
    luma = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    return ((luma - 128) * 1.3 + 128).clamp(0, 255).to(torch.uint8)


def slope(t, state):
    a, da, b, db = state
    s, c = (b - a).sin(), (b - a).cos()
    inertia = 2 - c * c
    dda = (da**2 * s * c + 9.81 * b.sin() * c + db**2 * s - 19.62 * a.sin()) / inertia
    ddb = (19.62 * (a.sin() * c - b.sin()) - db**2 * s * c - 2 * da**2 * s) / inertia
    return torch.stack([da, dda, db, ddb + 0.1 * torch.full_like(a, t).cos()])


@compiled
def heat_step(u):
    inner = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    following = u.clone()
    following[1:-1, 1:-1] = inner
    return following


def heat(u, steps):
    following = u
    for _ in range(steps):
        following = heat_step(following)
    return u.copy_(following)


@compiled
def wave_step(previous, u):
    return F.pad(2 * u[1:-1] - previous[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2]), (1, 1))


def wave(u, steps):
    previous = u.clone()
    for _ in range(steps):
        previous, u = u, wave_step(previous, u)
    return u


_TURNS = 10  # that one compiled call takes of a recurrence, to spread the cost of calling it


@compiled
def eliminate(cp, x, *rows):
    found = []
    for a, b, c, d in zip(*rows):
        pivot = b - a * cp
        cp, x = c / pivot, (d - a * x) / pivot
        found.append((cp, x))
    return found


@compiled
def substitute(below, rows):
    found = []
    for cp, x in rows:
        below = x - cp * below
        found.append(below)
    return found


def tridiagonal(a, b, c, d):
    rows, solved = [(torch.zeros_like(d[0]), torch.zeros_like(d[0]))], [torch.zeros_like(d[0])]
    for chunk in zip(*(array.split(_TURNS) for array in (a, b, c, d))):
        rows += eliminate(*rows[-1], *chunk)
    for end in range(len(d), 0, -_TURNS):
        solved += substitute(solved[-1], rows[end : end - _TURNS : -1])
    return torch.stack(solved[:0:-1])


@compiled
def smooth(last, items, alpha):
    found = []
    for item in items:
        last = alpha * item + (1 - alpha) * last
        found.append(last)
    return last, torch.stack(found)


def moving_average(x, alpha):
    last, chunks = x[0].clone(), []
    for items in x.split(_TURNS):
        last, chunk = smooth(last, items, alpha)
        chunks.append(chunk)
    return torch.cat(chunks)


@compiled
def newton_step(angle, mean, e):
    change = (angle - e * angle.sin() - mean) / (1 - e * angle.cos())
    return angle - change, change.abs().max() < 1e-10


def newton(mean, e):
    angle = mean.clone()
    for _ in range(50):
        angle, converged = newton_step(angle, mean, e)
        if converged:
            break
    return angle


def langevin(x, generator, dt, steps):
    for step in range(steps):
        x = x + (x - x**3 + 0.3 * (2 * x + step * dt).cos()) * dt + (2 * dt) ** 0.5 * torch.randn_like(x)
    return x


@compiled
def descend(layers, x, target):
    for layer in layers:
        x = layer.forward(x)
    grad = 2 * (x - target) / x.numel()
    for layer in reversed(layers):
        grad = layer.backward(grad, 1e-5)
    return ((x - target) ** 2).mean()


holds_nan = compiled(lambda x: x.isnan().any())


def train(layers, x, target):
    if holds_nan(x):
        raise ValueError("x holds NaN")
    return descend(layers, x, target)


_PORTS = {
    "haversine_f64": haversine,
    "grey_image_u8": grey,
    "softmax_f32": lambda x: x.softmax(-1),
    "layer_norm_f32": lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
    "standardise_columns_f64": lambda table: (table - table.mean(0)) / table.std(0, correction=0),
    "cross_entropy_f32": lambda logits, labels: F.cross_entropy(logits, labels),
    "langevin_walkers_f64": langevin,
    "ode_right_hand_side_f64": slope,
}
_DRIVEN_BY_PYTHON = {
    "heat_plate_f64": heat,
    "wave_string_f64": wave,
    "tridiagonal_columns_f64": tridiagonal,
    "moving_average_scalar_f64": moving_average,
    "newton_until_converged_f64": newton,
    "training_step_f32": train,
}


class Torch(System):
    version = str(torch.__version__)

    def __init__(self) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch._dynamo.config.recompile_limit = 64  # the models share one `forward`
        vars(workloads).update(np=torch)

    def place(self, args: tuple) -> tuple:
        placed = map_arrays(lambda array: torch.from_dlpack(array).clone(), args)
        if type(placed[0]) is list:
            for layer in placed[0][::2]:  # a Python count would be a constant, and each step would compile again
                layer.t = layer.w.new_zeros(())
        return tuple(None if isinstance(arg, np.random.Generator) else arg for arg in placed)

    def variants(self, name: str, function: Callable, args: tuple) -> list[Callable]:
        if name in _DRIVEN_BY_PYTHON:
            return [_DRIVEN_BY_PYTHON[name]]
        if name not in torch_workloads.PORTS:
            return [compiled(_PORTS.get(name, function))]
        device = args[1].device
        for table in ("COLUMNS", "VALUES", "PAIRS"):
            setattr(torch_workloads, table, getattr(torch_workloads, table).to(device))
        weights = {key: weight.cpu().numpy() for key, weight in args[0].items()}
        model = torch_workloads.Model(name, weights).to(device).eval()
        return [compiled(model, options={"freezing": True, "triton.cudagraphs": not CASES[name].fills})]

    def bind(self, name: str, compiled: Callable, args: tuple) -> Call:
        return super().bind(name, compiled, args[1:] if type(args[0]) is dict else args)

    def release(self) -> None:
        super().release()
        torch.cuda.empty_cache()
