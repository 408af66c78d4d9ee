"""Draws on the GPU give NumPy's numbers, and leave the generator as NumPy does."""

import copy
import functools
import math
import threading

import numpy as np
import pytest
from gpu.plans import on_gpu, plan_of, transfers

import jitfuse
from jitfuse import _cuda
from jitfuse.codegen.gpu.draws import kernels, layout
from jitfuse.lower.gpu import ziggurats

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
ZIGGURATS = [(method, dtype) for method in ("standard_normal", "standard_exponential") for dtype in (F64, F32)]
STANDARD = [("random", F64), ("random", F32), *ZIGGURATS]


@pytest.fixture
def uploads(monkeypatch):
    """The bytes of each run of items that NumPy has made for a draw on the GPU."""
    found, upload = [], _cuda.upload
    monkeypatch.setattr(_cuda, "upload", lambda *args: (found.append(args[2]), upload(*args)))
    return found


def draws_on_gpu(compiled):
    return [step.on_gpu for step in plan_of(compiled).all_steps if step.kind == "draw"]


def assert_same_items(theirs, ours, edge=math.inf):
    """Only an item in the tail, which comes from a logarithm, may differ."""
    assert theirs.dtype == ours.dtype and theirs.shape == ours.shape
    is_exact = abs(theirs) < edge
    assert theirs[is_exact].tobytes() == ours[is_exact].tobytes()
    np.testing.assert_array_max_ulp(theirs, ours, 2)


def compare(function, compiled, generator, *args, edge=math.inf):
    twin = copy.deepcopy(generator)
    assert_same_items(function(twin, *args), compiled(generator, *args), edge)
    np.testing.assert_equal(generator.bit_generator.state, twin.bit_generator.state)


@functools.cache
def standard(method, dtype, items):
    """Return a function that checks one draw from a generator."""

    def function(generator):
        return getattr(generator, method)(items, dtype=dtype)

    compiled, edge = on_gpu(function), math.inf if method == "random" else ziggurats.measure(method, dtype).edge

    def check(generator):
        compare(function, compiled, generator, edge=edge)
        assert draws_on_gpu(compiled) == [True]

    return check


def meeting(dtype, position, first, second):
    """Return a generator that has these two words at an even position of its stream."""
    bits = np.random.PCG64(0)
    ziggurats.set_outputs(bits, *((first, second) if dtype == F64 else (first | second << 32, 1 << 63)))
    return np.random.Generator(bits.advance(-position * dtype.itemsize // 8))


def outermost(ziggurat, layer, inward=1):
    """Return the first word of an attempt near the outer edge of a layer, and its point."""
    layer_shift, magnitude_shift, bits = ziggurat.fields
    magnitude = (1 << bits) - inward
    return layer << layer_shift | magnitude << magnitude_shift, magnitude * ziggurat.units[layer]


@pytest.mark.parametrize(("method", "dtype"), STANDARD, ids=str)
def test_the_items_and_the_state_are_numpys(method, dtype, uploads):
    for seed in range(6):
        generator = np.random.default_rng(seed)
        generator.integers(10, size=seed % 3, dtype=np.uint32)  # which may leave half of an output
        generator.random(seed % 2)
        standard(method, dtype, 40_001)(generator)
    assert sum(uploads) <= (0 if dtype == F64 else 4096)


@pytest.mark.parametrize(("method", "dtype"), ZIGGURATS, ids=str)
def test_a_wedge_or_a_tail_may_cross_the_end_of_a_chunk_or_of_a_block(method, dtype):
    for layer in (0, 100):
        word, _ = outermost(ziggurats.measure(method, dtype), layer)
        for position in (0, layout.CHUNK - 2, layout.BLOCK_WORDS - 2, *[layout.BLOCK_WORDS - 1] * (dtype == F64)):
            standard(method, dtype, 40_001)(meeting(dtype, position, word, 2 ** (8 * dtype.itemsize) - 1))


@pytest.mark.parametrize(("method", "dtype"), ZIGGURATS, ids=str)
def test_numpy_settles_a_test_that_is_too_close_to_call(method, dtype, uploads):
    ziggurat = ziggurats.measure(method, dtype)
    word, x = outermost(ziggurat, 100, 1 << (ziggurat.fields.magnitude_bits - 10))
    high, low = ziggurat.heights[99:101]
    tie = (math.exp(-x * x / 2 if ziggurat.is_normal else -x) - low) / (high - low)
    for position in (0, 5_000, 30_000):
        uploads.clear()
        standard(method, dtype, 40_001)(meeting(dtype, position, word, int(tie * 2 ** (8 * dtype.itemsize))))
        assert 0 < sum(uploads) <= 4096


def test_a_wrong_guess_of_where_a_chunk_is_entered_is_found(monkeypatch, uploads):
    monkeypatch.setattr(kernels, "ziggurat_kernels", functools.partial(kernels.ziggurat_kernels, look_back=0))
    standard("standard_normal", F64, 20_011)(np.random.default_rng(0))
    assert len(uploads) > 1


@pytest.mark.parametrize(("method", "dtype"), STANDARD, ids=str)
def test_a_draw_that_runs_out_of_words_takes_more_rounds(method, dtype, monkeypatch):
    monkeypatch.setattr(layout, "blocks_for", lambda words: 1)
    standard(method, dtype, 40_001)(np.random.default_rng(0))


@pytest.mark.parametrize("method", ["uniform", "normal", "exponential"])
def test_parameters_may_be_constants_arguments_or_results_of_kernels(method):
    def function(generator, low, x):
        draw = functools.partial(getattr(generator, method), *[low] * (method != "exponential"))
        return np.stack([draw(7, (100, 101)), draw(x.max(), (100, 101))])

    compiled = on_gpu(function)
    for seed, low in enumerate([0.0, 0.25, 0.125]):
        compare(function, compiled, np.random.default_rng(seed), low, np.arange(8.0), edge=25)
    assert draws_on_gpu(compiled) == [True, True]
    generator = np.random.default_rng(0)
    twin = copy.deepcopy(generator)
    for call, each in ((function, twin), (compiled, generator)):
        with pytest.raises(ValueError, match="< 0"):
            call(each, 0.125, np.full(8, -1.0))
    assert generator.bit_generator.state == twin.bit_generator.state


def test_a_loop_keeps_its_draws_on_the_gpu(uploads):
    def walk(generator, x):
        for _ in range(20):
            x = np.minimum(x * 0.5, 1) + generator.random(x.shape) * generator.random()
        return x

    compiled = on_gpu(walk)
    compare(walk, compiled, np.random.default_rng(0), np.ones(30_000))
    assert draws_on_gpu(compiled)[:2] == [True, False] and transfers(compiled) == (1, 1) and not uploads


def test_one_plan_draws_any_number_of_items():
    def function(generator, x):
        return generator.standard_normal(x.shape, dtype=np.float32)

    compiled, generator = on_gpu(function), np.random.default_rng(0)
    sizes = range(20_001, 30_000, 1_000)
    for items in sizes:
        compare(function, compiled, generator, np.ones(items), edge=3.6)
    assert draws_on_gpu(compiled) == [True] and compiled.cache_info().misses < len(sizes) - 3


def test_python_in_mid_call_finds_the_generator_up_to_date():
    def function(generator):
        first = generator.random(20_000)
        generator.bytes(12)
        return first + generator.random(20_000)

    compiled = on_gpu(function, strict=False)
    for seed in range(3):
        compare(function, compiled, np.random.default_rng(seed))
    assert draws_on_gpu(compiled) == [True, True]


def test_threads_that_share_a_generator_get_whole_draws():
    compiled, found = on_gpu(lambda generator: generator.random(20_000)), []
    compiled(np.random.default_rng(0))
    shared, twin = np.random.default_rng(1), np.random.default_rng(1)
    threads = [threading.Thread(target=lambda: found.extend(compiled(shared)[0] for _ in range(5))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(twin.random(20_000)[0] for _ in range(15))


def test_an_interrupted_draw_leaves_the_generator_as_it_was(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    check, generator = standard("standard_normal", F64, 40_001), np.random.default_rng(0)
    check(generator)
    before = generator.bit_generator.state
    monkeypatch.setattr(_cuda, "download_integers", interrupt)
    with pytest.raises(KeyboardInterrupt):
        check(generator)
    assert generator.bit_generator.state == before


def test_a_plan_for_pcg64_serves_other_bits_too(uploads):
    check = standard("standard_normal", F64, 40_001)
    check(np.random.default_rng(0))
    for bits in (np.random.MT19937, np.random.PCG64DXSM):
        check(np.random.Generator(bits(0)))
    assert uploads == [8 * 40_001] * 2


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (np.random.default_rng, lambda generator: generator.random(500)),
        (np.random.default_rng, lambda generator: generator.gamma(2.0, size=20_000)),
        (np.random.default_rng, lambda generator: generator.standard_exponential(20_000, method="inv")),
        (np.random.default_rng, lambda generator: generator.normal(np.zeros(20_000))),
        (np.random.RandomState, lambda generator: generator.random(20_000)),
        (lambda seed: np.random.Generator(np.random.Philox(seed)), lambda generator: generator.random(20_000)),
    ],
)
def test_other_draws_stay_on_the_cpu(make, function):
    compiled = on_gpu(function)
    assert_same_items(function(make(0)), compiled(make(0)))
    assert draws_on_gpu(compiled) == [False]
    assert "on the CPU, as" in str(jitfuse.explain(compiled, make(0)))
