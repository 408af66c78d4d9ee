"""The chains of a ranking model: each is one step, and is still right where it cannot be."""

import tracemalloc

import numpy as np
import pytest
from compare import assert_same, cloned
from layers import whole
from parity import attempt

import jitfuse
from jitfuse.codegen.loops import Compute, Fold, Loop, walk


def plan_of(function, *args, **options):
    """The plan, once it has agreed with NumPy when traced and when cached, the second time on other data."""
    compiled = jitfuse.compile(function, strict=True, **options)
    rolled = [np.roll(arg, 1) if isinstance(arg, np.ndarray) and arg.dtype.kind == "f" else arg for arg in args]
    for given in args, rolled:
        want, got = cloned(given), cloned(given)
        with np.errstate(all="ignore"):
            assert_same([function(*want), want], [compiled(*got), got])
    assert compiled.cache_info().misses == 1
    return jitfuse.explain(compiled, *args).plans[0]


def kernels(plan):
    return [step for step in plan.steps if step.kind != "check"]


def assert_one_step(function, *args):
    plan = plan_of(function, *args)
    assert ([step.kind for step in kernels(plan)], plan.data.arena_bytes) == (["loop"], 0)
    return plan.steps[0].details["kernel"]


def features(batch, widths):
    pieces = [whole(batch, width, seed=seed) for seed, width in enumerate(widths)]
    for piece in pieces:
        piece.flat[::5], piece.flat[1::7], piece.flat[2::11] = np.nan, np.inf, -np.inf
    return pieces


def clean(shift, scale, *pieces):
    return np.clip(np.nan_to_num((np.concatenate(pieces, axis=1) + shift) * scale), -5, 5)


def clean_swapped(shift, scale, *pieces):
    return np.nan_to_num(scale * (shift + np.hstack(pieces)), nan=1, posinf=2).clip(-5, 5)


def clean_in_place(shift, scale, *pieces):
    x = np.column_stack(pieces)
    x += shift
    np.multiply(x, scale, out=x)
    np.nan_to_num(x, copy=False)
    return np.clip(x, -5, 5, out=x)


def clean_nested(shift, scale, *pieces):
    x = np.hstack([np.hstack(pieces[:2]), np.hstack(pieces[2:])])
    return np.minimum(np.maximum(np.nan_to_num(np.add(x, shift) * scale), -5), 5)


@pytest.mark.parametrize(
    ("function", "batch", "widths"),
    [(clean, 1, [50, 30]), (clean, 20, [9]), (clean, 20, [3, 1, 17] * 10), (clean_swapped, 20, [50, 30]),
     (clean_in_place, 20, [8, 9, 10]), (clean_nested, 20, [16, 9, 24, 11])],
)  # fmt: skip
def test_cleaning_features_is_one_step(function, batch, widths):
    assert_one_step(function, whole(sum(widths)), whole(sum(widths), seed=1), *features(batch, widths))


def test_cleaning_stacked_features_is_one_step():
    assert_one_step(
        lambda s, *xs: np.nan_to_num((np.stack(xs, 1) + s) * s).clip(-5, 5), whole(9), *features(4, [9] * 3)
    )


def test_nested_concatenations_leave_nothing_to_choose():
    kernel = assert_one_step(lambda a, b, c: np.hstack([np.hstack([a, b]) + 1, c]), *features(20, [50, 30, 64]))
    assert not any(isinstance(statement, Compute) and statement.op == "where" for statement in walk(kernel.phases[0]))


def test_intermediates_of_cleaning_can_be_used_elsewhere():
    def function(shift, a, b):
        joined = np.hstack([a, b])
        shifted = joined + shift
        a *= 2
        return joined, np.nan_to_num(shifted * shift).clip(-5, 5), shifted[::-1].T + 1

    plan_of(function, whole(24), *features(20, [16, 8]))


def test_cleaning_is_right_with_other_dtypes_and_shapes():
    a, b = features(5, [4, 3])
    plan_of(clean, whole(2, 1, 7), whole(5, 1, dtype=np.float64), a, b, np.zeros((5, 0), np.int8))
    plan_of(lambda a, b: np.nan_to_num(np.hstack([a, b]) * 2).clip(5, -5), a, whole(5, 3, dtype=np.int32))


def one_hot(x, lengths, values):
    return jitfuse.nn.batch_one_hot(x.astype(np.int64), lengths, values).astype(np.float32)


def one_hot_by_repeat(x, lengths, values):
    return (np.repeat(x.astype(np.int64), lengths, axis=1) == values).astype(np.float32)


def one_hot_by_method(x, lengths, values):
    return np.equal(values, np.asarray(x, np.int64).repeat(lengths, -1)).astype("f4")


def categories(batch, lengths):
    return np.abs(whole(batch, len(lengths))) + 0.5, np.array(lengths), np.concatenate(list(map(np.arange, lengths)))


@pytest.mark.parametrize("function", [one_hot, one_hot_by_repeat, one_hot_by_method])
@pytest.mark.parametrize(("batch", "lengths"), [(1, [4, 8, 0, 3]), (20, [4, 8, 16, 4]), (20, [2, 5, 3] * 9)])
def test_one_hot_is_one_step(function, batch, lengths):
    assert_one_step(function, *categories(batch, lengths))


def test_intermediates_of_one_hot_can_be_used_elsewhere():
    def function(x, lengths, values):
        wide = np.repeat(codes := x.astype(np.int64), lengths, axis=1)
        hot = wide == values
        return codes, wide, hot.astype(np.float32), hot.sum(axis=0)

    plan_of(function, *categories(20, [4, 8, 3]))


@pytest.mark.parametrize("function", [one_hot, one_hot_by_repeat])
def test_one_hot_follows_its_lengths(function):
    compiled, (x, lengths, values) = jitfuse.compile(function), categories(5, [4, 8, 3])
    compiled(x, lengths, values)
    lengths[:] = 8, 3, 4
    assert_same(function(x, lengths, values), compiled(x, lengths, values))
    for wrong in [8, 3, 5], [8, 8, -1]:
        lengths[:] = wrong
        with pytest.raises(ValueError):
            compiled(x, lengths, values)


def pairs_by_take(pairs, *vectors):
    z = np.stack(vectors, axis=1)
    return np.take((z @ z.transpose(0, 2, 1)).reshape(len(z), -1), pairs, axis=1)


def pairs_by_index(pairs, *vectors):
    z = np.concatenate([vector[:, None] for vector in vectors], axis=1)
    return np.matmul(z, z.mT).reshape(len(z), -1)[:, pairs]


def pairs_by_einsum(pairs, *vectors):
    z = np.hstack(vectors).reshape(len(vectors[0]), len(vectors), -1)
    return np.einsum("bik,bjk->bij", z, z)[:, *np.tril_indices(len(vectors), -1)]


def embedded(batch, count, width):
    return np.flatnonzero(np.tri(count, k=-1)), *(whole(batch, width, seed=seed) for seed in range(count))


def multiplications(body):
    loops = sum(s.var.extent * multiplications(s.body) for s in body if isinstance(s, Loop))
    return loops + sum(isinstance(s, Compute) and s.op == "multiply" for s in body)


@pytest.mark.parametrize("function", [pairs_by_take, pairs_by_index, pairs_by_einsum])
@pytest.mark.parametrize(("batch", "count", "width"), [(1, 9, 32), (20, 9, 32), (5, 4, 8), (32, 5, 32), (3, 27, 64)])
def test_interactions_are_one_step_that_computes_only_the_pairs(function, batch, count, width):
    pairs, *vectors = embedded(batch, count, width)
    kernel = assert_one_step(function, pairs, *vectors)
    assert multiplications(kernel.phases[0]) == batch * len(pairs) * width


@pytest.mark.parametrize("batch", [1, 2, 20])
def test_interactions_of_embeddings_are_one_step(batch):
    def function(table, ids, pairs, x):
        z = np.concatenate([x[:, None], table[ids]], axis=1)
        return (z @ z.mT).reshape(len(z), -1).take(pairs, axis=1)

    ids = np.random.default_rng(0).integers(-5000, 5000, (batch, 8))
    assert_one_step(function, whole(5000, 32), ids, *embedded(batch, 9, 32)[:2])


def test_pairs_are_data():
    compiled, (pairs, *vectors) = jitfuse.compile(pairs_by_take, strict=True), embedded(20, 9, 32)
    for pairs[3] in 5, -81, 80, 81, -82, 0:
        assert_same(attempt(pairs_by_take, pairs, *vectors), attempt(compiled, pairs, *vectors))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("kept", ["stack", "product", "flat"])
def test_intermediates_of_interactions_can_be_used_elsewhere(kept):
    def function(pairs, *vectors):
        stack = np.stack(vectors, axis=1)
        product = stack @ stack.mT
        flat = product.reshape(len(stack), -1)
        return flat.take(pairs, axis=1), {"stack": stack, "product": product, "flat": flat.sum(axis=1)}[kept]

    assert len(kernels(plan_of(function, *embedded(20, 9, 32)))) > 1


def test_a_product_is_computed_whole_when_most_of_it_is_wanted():
    _, *vectors = embedded(4, 24, 32)
    assert "gemm" in [step.kind for step in plan_of(pairs_by_take, np.arange(570) * 7 % 576, *vectors).steps]


def test_a_table_is_not_made_after_its_source_has_changed():
    def function(pairs, a, b, c, d):
        z = np.stack([a, b, c, d], axis=1)
        a += 1
        return (z @ z.mT).reshape(len(z), -1).take(pairs, axis=1) + a[:, :1]

    plan_of(function, *embedded(20, 4, 32))


GATHERS = {
    "rows of a product": lambda a, b, i: (a @ b.T)[i],
    "columns of a product": lambda a, b, i: (a @ b.T)[:, i],
    "items of a product": lambda a, b, i: (a @ b.T)[i, i[::-1]],
    "items of a flat product": lambda a, b, i: (a.T @ b).take(i * 3),
    "rows of a table": lambda a, b, i: np.hstack([a, b])[i],
    "a table at other rows": lambda a, b, i: np.hstack([a, b])[::-1].take(i, axis=1),
    "a table that is summed over its rows": lambda a, b, i: a[:, :30] + np.hstack([a, b]).take(i, axis=1).sum(),
    "a table and its column sums": lambda a, b, i: (t := np.hstack([a, b]).take(i, axis=1)) - t.sum(axis=0),
    "a complex table": lambda a, b, i: np.hstack([a + 1j, b]).take(np.tile(i, 3), axis=1),
}


@pytest.mark.parametrize("name", GATHERS)
def test_other_gathers_are_right(name):
    plan_of(GATHERS[name], whole(40, 32), whole(40, 32, seed=1), np.arange(30) * 7 % 61 - 25)


LOOK_UPS = {
    "plain": lambda table, ids, x: np.abs(table[ids[:, 0]] * x),
    "sum": lambda table, ids, x: table[ids].sum(axis=1) * x,
    "mean": lambda table, ids, x: (np.take(table, ids, axis=0).mean(axis=1) * x).sum(axis=1),
    "side by side": lambda table, ids, x: np.hstack([x, *(table[ids[:, i]] for i in range(4))]) + 1,
}


@pytest.mark.parametrize("name", LOOK_UPS)
@pytest.mark.parametrize(("batch", "bag", "dtype"), [(1, 16, np.int64), (20, 4, np.int32), (20, 64, np.int64)])
def test_look_ups_fuse_into_their_users(name, batch, bag, dtype):
    ids = np.random.default_rng(0).integers(-5000, 5000, (batch, bag), dtype)
    kernel = assert_one_step(LOOK_UPS[name], whole(5000, 32), ids, whole(batch, 32))
    assert not any(isinstance(s, Fold) and s.op in ("maximum", "minimum") for s in walk(kernel.phases[0]))


@pytest.mark.parametrize("shape", [(1, 8), (20, 8), (3000, 8)])
@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int16])
def test_an_id_out_of_range_raises_before_any_write(shape, dtype):
    @jitfuse.compile(strict=True)
    def look_up(table, ids, out):
        out += table[ids[::-1, 5]]

    table, ids, out = whole(100, 4), np.zeros(shape, dtype), np.zeros((shape[0], 4), np.float32)
    ids[:, 4] = 1000  # not looked up
    look_up(table, ids, out)
    for row, wrong in (0, 100), (-1, -101):
        ids[row, 5] = wrong
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds for axis 0 with size 100"):
            look_up(table, ids, out)
        ids[row, 5] = 0
    assert_same(table[ids[:, 5]], out)


def test_ids_are_checked_as_they_were_when_used():
    def function(table, ids):
        rows = table[ids]
        ids += 60
        return rows

    compiled, results = jitfuse.compile(function, strict=True), []
    for candidate in function, compiled:
        ids = np.arange(20)
        results.append([attempt(candidate, whole(100, 4), ids) for _ in range(3)] + [ids])
    assert_same(*results)


def test_weights_are_found_wherever_they_move_in_their_dict():
    compiled, weights = jitfuse.compile(lambda p: p["a"] - p["b"], strict=True), {"a": whole(3), "b": whole(3) + 1}
    for change in (
        lambda: None,
        lambda: weights.update(a=weights.pop("a") * 2),
        lambda: weights.update({f"w{number}": number for number in range(50)}),
        lambda: weights.update(b=whole(3) + 5),
    ):
        change()
        assert_same([weights["a"] - weights["b"]] * 2, [compiled(weights), compiled(weights)])
    assert compiled.cache_info().misses == 1
    del weights["b"]
    with pytest.raises(KeyError):
        compiled(weights)


def test_a_hit_allocates_only_its_result():
    def model(weights, pairs, *vectors):
        return np.maximum(pairs_by_take(pairs, *vectors) @ weights["w1"], 0) @ weights["w2"]

    compiled = jitfuse.compile(model, strict=True)
    args = jitfuse.freeze({"w1": whole(36, 64), "w2": whole(64, 1)}), *embedded(20, 9, 32)
    assert_same(model(*args), compiled(*args))
    compiled(*args)
    tracemalloc.start()
    try:
        result = compiled(*args)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes + 400


@pytest.mark.parametrize("switch", ["fusion", "gathered_products", "tables", "direct_checks"])
def test_each_pass_can_be_switched_off(switch):
    assert plan_of(pairs_by_take, *embedded(20, 9, 32), disable={switch}).data.arena_bytes > 0
