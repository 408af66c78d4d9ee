"""When memory is copied, and that Python never sees a side that is out of date."""

import _thread
import contextlib
import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from gpu import simulator
from gpu.plans import checked, exact, kinds, on_gpu, plan_of, transfers
from tqdm import tqdm

import jitfuse

rng = np.random.default_rng(0)


def wave(u, steps):
    before = u.copy()
    for _ in range(steps):
        following = np.zeros_like(u)
        following[1:-1] = 2 * u[1:-1] - before[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        before, u = u, following
    return u, before


@pytest.mark.parametrize("steps", [300, 301, 302])
def test_a_time_loop_stays_on_the_device_and_replays_a_graph(steps):
    compiled = checked(wave, rng.random(5000), steps, disable={"nests"})
    assert transfers(compiled) == (1, 2)
    counts = plan_of(compiled).on_gpu.counts()
    assert counts["replays"] >= 8 and counts["launches"] < steps


def test_a_loop_that_tests_its_data_fetches_one_number_a_turn():
    def settle(u):
        turns = 0
        while np.abs(u).max() > 1:
            u, turns = u / 2, turns + 1
        return u, turns

    compiled = checked(settle, np.linspace(0, 1000, 50_000), disable={"nests"})
    assert sum(nbytes for *_, nbytes in plan_of(compiled).on_gpu.last_transfers()) < 2 * 400_000 + 200


def test_a_number_goes_by_value():
    assert transfers(checked(lambda x, a, b: x * a + b, rng.random(100), 1.5, np.float32(2))) == (1, 1)


def test_frozen_weights_are_uploaded_once():
    w, x = jitfuse.freeze(rng.random((40, 50))), rng.random((40, 50))
    compiled = on_gpu(lambda w, x: w * x)
    for uploads in (2, 1, 1):
        assert np.array_equal(compiled(w, x), w * x)
        assert transfers(compiled) == (uploads, 1)
    assert np.array_equal(compiled(w.ravel()[1:1001], x.ravel()[:1000]), w.ravel()[1:1001] * x.ravel()[:1000])
    np.add.at(w, ([0], [0]), 5)  # which NumPy allows
    assert np.array_equal(compiled(w, x), w * x)


def test_only_the_items_of_a_written_view_come_back():
    def update(a, b):
        a *= 2
        b += a

    table = exact(rng, 100, 3)
    want, compiled = table.copy(), on_gpu(update)
    update(want[::-1, 0], want[:, 2])
    compiled(table[::-1, 0], table[:, 2])
    assert np.array_equal(table, want) and "kernel" in kinds(compiled)


def test_arguments_that_overlap_see_each_others_writes():
    def update(a, b):
        a += 1
        b *= a
        return a + b

    theirs = exact(rng, 200)
    ours, compiled = theirs.copy(), on_gpu(update)
    assert np.array_equal(compiled(ours[1:101], ours[50:150]), update(theirs[1:101], theirs[50:150]))
    assert np.array_equal(ours, theirs) and "kernel" in kinds(compiled)


def test_an_index_out_of_range_raises_with_the_earlier_writes_done():
    def pick(x, places):
        x += 1
        y = x[places]
        x += y.sum()
        return y

    compiled, places = on_gpu(pick), np.arange(5000) % 10
    compiled(np.zeros(10), places)
    places[4321], x = 10, np.zeros(10)
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        compiled(x, places)
    assert np.array_equal(x, np.ones(10))


def test_a_callback_sees_and_changes_the_callers_array():
    def run(jit):
        seen, state = [], np.ones(3000)

        def look():
            seen.append(float(state[:3].tolist()[0]))
            os.getpid(), state.__setitem__(0, -1.0)

        def step(u):
            for _ in range(3):
                u *= 2
                look()
            return u + 1

        compiled = jit(step)
        return [compiled(state).tolist() for _ in range(3)], seen

    assert run(lambda f: on_gpu(f, strict=False, disable={"step_aside"})) == run(lambda f: f)


def test_python_goes_on_from_an_exit_with_current_values():
    def run(u, limit):
        for turn in range(20):
            u *= 2
            v = u + 1
            if v.max() > limit:
                raise ValueError(f"{turn} {v[5]}")
        return v

    compiled = on_gpu(run, strict=False, disable={"nests"})
    compiled(np.ones(3000), 1e9)
    with pytest.raises(ValueError, match=r"6 129\.0"):
        compiled(u := np.ones(3000), 100.0)
    assert np.array_equal(u, np.full(3000, 128.0)) and "kernel" in kinds(compiled)


def test_sizes_that_the_data_decide():
    checked(lambda x: (x[x > 0] * 2, (x * 3)[x > 9] + 1, np.nonzero(x * 2 > 1)), exact(rng, 3000))


def test_threads_share_a_plan():
    compiled, wrong = on_gpu(wave, disable={"nests"}), []

    def work(u):
        wrong.extend(not np.array_equal(compiled(u, 60), wave(u, 60)) for _ in range(5))

    threads = [threading.Thread(target=work, args=(rng.random(3000),)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 20


def test_memory_that_runs_out_is_a_memory_error_and_the_next_call_works(request):
    def spread(x, n):
        grid = np.cumsum(x[:, None] + np.zeros(n), axis=0)
        return grid[::-1].sum()

    is_real = request.config.getoption("--gpu") == "real"
    compiled, x = on_gpu(spread), np.ones(200)
    if not is_real:
        simulator.driver().simulated_set_limit(1 << 24)
    try:
        with pytest.raises(MemoryError, match="GPU"):
            compiled(x, 60_000_000 if is_real else 100_000)
    finally:
        if not is_real:
            simulator.driver().simulated_set_limit(1 << 32)
    assert compiled(x, 10) == spread(x, 10)


def test_a_call_keeps_no_memory(request):
    if request.config.getoption("--gpu") != "real":
        compiled = checked(wave, rng.random(3000), 10, disable={"nests"})
        gc.collect()
        before = simulator.driver().simulated_used_bytes()
        compiled(rng.random(3000), 10)
        assert simulator.driver().simulated_used_bytes() == before


def test_use_after_a_fork_is_a_clear_error():
    compiled = checked(lambda x: x + 1, x := np.ones(10))
    if not (child := os.fork()):
        try:
            compiled(x)
        except RuntimeError as error:
            os._exit("forked" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(compiled(x), x + 1)


def test_a_pickle_keeps_the_device():
    copy = pickle.loads(pickle.dumps(on_gpu(np.square)))
    assert np.array_equal(copy(np.arange(5.0)), np.arange(5.0) ** 2) and kinds(copy) == ["kernel"]


@pytest.mark.untraced
def test_with_no_gpu_the_error_says_what_is_missing():
    program = "import jitfuse, numpy; jitfuse.compile(lambda x: x + 1, device='cuda')(numpy.ones(3))"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert last.startswith('RuntimeError: device="cuda" needs') and ("driver" in last or "GPU" in last)


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match='"cpu" or "cuda"'):
        jitfuse.compile(device="cuda:1")


def test_a_large_array_is_copied_in_pieces():
    checked(lambda x: x[::-1] + 1, rng.integers(0, 99, 2_400_001, np.int32))


log = logging.getLogger("gpu")


@pytest.fixture
def no_earlier_handlers(monkeypatch):
    """Hide the log handlers that other tests have left to the garbage collector."""
    monkeypatch.setattr(logging, "_handlerList", [])


def printing(u, k):
    for turn in range(12):
        u += k
        print(turn, f"{u.max():.1f} after {turn}, {np.abs(u * k).sum():.1f}" if turn % 5 == 0 else "")


def logging_each_turn(u, k):
    start = time.time()
    for turn in range(12):
        u += k
        top = u.max()
        log.info("turn %d: %f", turn, top)
        print(f"{turn}: {top:.2f}", "{}".format(turn), end="\r", file=sys.stdout)  # noqa: UP032
        sys.stdout.write(".")
        if time.time() - start > 1000:
            break


def with_a_bar(u, k):
    with tqdm(total=12) as outer:
        for _ in tqdm(range(12), desc="turns"):
            u += k
            outer.update(1)


@pytest.mark.parametrize("function", [logging_each_turn, with_a_bar])
@pytest.mark.usefixtures("no_earlier_handlers")
def test_arrays_stay_on_the_device_while_a_loop_reports_its_progress(function, side):
    compiled, size = on_gpu(function, strict=False, disable={"step_aside", "nests"}), 50_000
    for to_device in (np.asarray, np.asarray, side.put, side.put):
        compiled(u := to_device(np.zeros(size)), to_device(np.ones(size)))
        assert "callback" in kinds(compiled) and bool(
            (u == 12).all() if type(u) is np.ndarray else (side.get(u) == 12).all()
        )
        moved = sum(nbytes for *_, nbytes in plan_of(compiled).on_gpu.last_transfers())
        assert moved < 3.1 * 8 * size
    assert moved < 1000


def test_a_report_that_reads_an_argument_sees_its_present_items(capsys):
    compiled = on_gpu(printing, strict=False, disable={"step_aside", "nests"})
    for function in (printing, compiled, compiled):
        function(np.zeros(5000), np.ones(5000))
    lines = capsys.readouterr().out.splitlines()
    assert lines == lines[:12] * 3 and "kernel" in kinds(compiled)


def test_a_routine_on_one_row_fetches_only_that_row():
    def sweep(u):
        for turn in range(20):
            u[turn] = np.sort(u[turn])
            u *= 0.5

    compiled = checked(sweep, u := rng.random((200, 200)), disable={"nests"})
    assert sum(nbytes for *_, nbytes in plan_of(compiled).on_gpu.last_transfers()) < 2.5 * u.nbytes


@pytest.mark.parametrize("size", [1000, 700_001])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.usefixtures("no_earlier_handlers")
def test_what_others_write_to_the_rest_of_an_array_is_kept(size, dtype):
    class Meddling:  # stands for another thread, of which the plan knows nothing
        __module__ = "io"

        def write(self, text):
            shared[size // 2 :] = 7

    def fill(out, x):
        out[: size // 2] = x * 2
        print("half way")
        out[:10] += 1

    compiled, x = on_gpu(fill, strict=False, disable={"step_aside"}), np.ones(size // 2, dtype)
    for _ in range(3):
        shared = np.zeros(size, dtype)
        with contextlib.redirect_stdout(Meddling()):
            compiled(shared, x)
        assert np.array_equal(shared, np.repeat([3, 2, 7], [10, size // 2 - 10, size - size // 2]))
    assert "callback" in kinds(compiled) and transfers(compiled) == (2, 1)


def test_ctrl_c_leaves_whole_turns_in_the_arguments():
    def march(u, turns):
        for _ in range(10**9):
            u[1:-1] = np.maximum(u[2:], u[:-2]) + 1
            turns += 1

    compiled, turns = on_gpu(march, strict=False, disable={"nests"}), np.zeros(5000)
    for delay in (0.3, 0.6, 1.2, 2.4, 4.8):  # until one comes after compiling
        u, timer = np.zeros(20_000), threading.Timer(delay, _thread.interrupt_main)
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            compiled(u, turns)
        if turns[0]:
            break
    assert turns[0] and (turns == turns[0]).all() and u[10_000] - turns[0] in (0, 1)


def test_a_list_that_grows_stays_on_the_host():
    def record(u, log):
        turn, tops = 0, []
        while u.max() > 0.1:
            u, turn = u * 0.8, turn + 1
            tops.append(u.max())
            if turn % 3 == 0:
                log.append(u.copy())
                print("recorded")
        return tops

    compiled = on_gpu(record, strict=False, disable={"nests", "step_aside"})
    for _ in range(2):
        u, theirs, ours = rng.random(500), [], []
        assert compiled(u, ours) == record(u, theirs) and np.array_equal(ours, theirs)
    assert "kernel" in kinds(compiled)
    assert sum(nbytes for *_, nbytes in plan_of(compiled).on_gpu.last_transfers()) < 20 * u.nbytes


def test_only_the_items_of_a_length_that_the_data_decide_are_copied():
    compiled = checked(lambda x: np.sort(np.repeat(x * 2, (x * 3).astype(int)) * 2) + 1, x := rng.random(5000))
    assert sum(nbytes for *_, nbytes in plan_of(compiled).on_gpu.last_transfers()) < 20 * x.nbytes


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize("make_logger", [logging.getLogger, logging.Logger])
@pytest.mark.usefixtures("no_earlier_handlers")
def test_a_log_handler_of_the_users_own_sees_the_present_items(make_logger, is_patched):
    log = make_logger("watched")

    class Watching(logging.Handler):
        def emit(self, record):
            seen.append(u[0])

    def step(u):
        for turn in range(5):
            u += 1
            log.warning("turn %d", turn)

    compiled, seen, u = on_gpu(step, strict=False, disable={"step_aside", "nests"}), [], np.zeros(5000)
    compiled(u)
    log.addHandler(handler := logging.Handler() if is_patched else Watching())
    if is_patched:
        handler.emit = lambda record: seen.append(u[0])
    try:
        compiled(u), compiled(u)
    finally:
        log.removeHandler(handler)
    assert seen == list(range(6, 16)) and "kernel" in kinds(compiled)


def test_a_heavy_region_inside_a_nest_works_on_the_host():
    def shuffle(a, turns, w):
        count = 0
        for _ in range(turns):
            count, a = count + 1, a + w % 5
            if count % 3 == 0:
                break
            a.sort()
        return a

    compiled, (a, w) = on_gpu(shuffle), rng.integers(0, 99, (2, 64))
    for turns in (6, 3, 2, 5):
        assert np.array_equal(compiled(a, turns, w), shuffle(a, turns, w))
