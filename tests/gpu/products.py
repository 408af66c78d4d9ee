"""What the tests of products on a GPU share."""

from layers import checked


def _flattened(steps):
    return [inner for step in steps for inner in (_flattened(step["steps"]) if "steps" in step else [step])]


def route(function, *args, **options):
    """The kinds of step, each with its epilogue, once the function has given NumPy's result on the GPU."""
    steps = _flattened(checked(function, *args, device="cuda", **options))
    return " ".join("+".join([step["kind"], *step.get("post_ops", ())]) for step in steps)
