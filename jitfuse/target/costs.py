"""The table of costs: every estimate of time by which the compiler decides something, in nanoseconds.

The estimates are fixed, never measured at run time, so that the same call gets the same plan on every run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from jitfuse.codegen.index import most
from jitfuse.codegen.instructions import instructions_of
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.native import SPARSE, is_memo
from jitfuse.ir.node import (
    Concatenate,
    Contract,
    Elementwise,
    Gather,
    Host,
    Item,
    Native,
    Node,
    Reduce,
    Routine,
    Scan,
    Shape,
    Write,
)
from jitfuse.ir.regions import Region, Repeat

# Compiled code.

INSTRUCTION_NS = 0.25  # one simple instruction, on a number or on a vector; a power of two, so that scaling is exact
MULTIPLY_ADD_NS = INSTRUCTION_NS / 16  # in the tiles of a matrix product
LOAD_NS = INSTRUCTION_NS  # to read an item that has been stored
STORE_NS = 1.5  # to write an item to memory, beyond the loads that read it back
TABLE_ITEM_NS = 3  # to store an item before a loop, and to read it back in its turn
MISPREDICTION_NS = 6  # a branch that is predicted wrongly
STEP_NS = 125  # to start one more step of a plan
SIZE_STEP_NS = 0.5  # the work of a step that computes a size
ROUTINE_NS = 50  # to start one of the runtime's routines
ONEDNN_STEP_NS = 250  # to start a primitive of oneDNN's
WRITTEN_BYTE_NS = 0.375  # each byte of a result that does not stay in the caches
NATIVE_DRAW_NS = 2.5  # each random number that generated code draws
SEARCHED_VALUE_NS = 2  # about the least that finding a value's place in a table takes
SPARSE_ENTRY_NS = 0.5  # each term of a sparse product
HOST_STEP_NS = 500  # a usual call of NumPy from a plan
HOST_RESULT_BYTE_NS = 0.25  # each byte of its results
LONGEST_HOST_STEP_NS = 1_250  # the same call at worst, for bounds on the time of a graph
LONGEST_HOST_ITEM_NS = 7.5  # each item that it then reads or draws
LAUNCH_NS = 2_500  # to start a kernel on a GPU
GPU_DRAW_NS = 50_000  # to make a draw there, and learn how far it has moved the generator
FEWEST_GPU_DRAWS = 10_000  # NumPy makes fewer items in less than that
GPU_MULTIPLY_ADD_NS = 0.00005  # in the tiles of cuBLASLt and cuDNN
SERIAL_UPDATE_NS = 300  # for one of its threads to load an item and store it again
TRANSFERRED_BYTE_NS = 0.1  # each byte that is copied to a GPU or back

_LEAST_LANES = 4  # the items of an array that share an instruction


def as_instructions(ns: float) -> float:
    """Convert a time to instructions, for the counts that a kernel keeps or is cut by."""
    return ns / INSTRUCTION_NS


def sweep_ns(shape: Shape) -> float:
    """Return the time of one simple instruction on every item of an array, in vectors."""
    return max(math.prod(map(most, shape)) / _LEAST_LANES, 1) * INSTRUCTION_NS


def _instructions(node: Node) -> int:
    return instructions_of(f"libm_{node.op}" if isinstance(node, Elementwise) and node.libm else node.op, node.dtype)


def item_ns(node: Node) -> float:
    """Return the time of a node's own operation for one item, or for one vector."""
    return _instructions(node) * INSTRUCTION_NS


# Instructions an item, for the routines in which that does not grow with the row.
_ROUTINE_PASSES = {"compress": 1, "expand": 1, "reduceat": 1, "fill": 4, "rolling": 20, "exponential": 20}


def _native_ns(node: Native) -> float:
    if is_memo(node):
        return ROUTINE_NS
    if node.op in SPARSE:
        columns = math.prod(map(most, node.shape[1:]))
        return ROUTINE_NS + (node.operands[0].most_items * columns + node.most_items) * SPARSE_ENTRY_NS
    rows, row = node.operands[0], [max(most(extent), 1) for extent in node.operands[0].shape[node.batch :]]
    passes = _ROUTINE_PASSES.get(node.op) or (min(row) if node.op == "lapack" else row[0].bit_length())
    return ROUTINE_NS + max(rows.most_items, node.most_items) * passes * INSTRUCTION_NS


def node_ns(node: Node) -> float:
    """Return the longest that a node may take, whatever its symbols and conditions turn out to be."""
    match node:
        case Elementwise():
            return item_ns(node) * node.most_items if node.libm else _instructions(node) * sweep_ns(node.shape)
        case Native():
            return _native_ns(node)
        case Gather() | Scan() | Routine():
            return node.most_items * INSTRUCTION_NS
        case Concatenate():
            return sweep_ns(node.shape)
        case Reduce():
            return sweep_ns(node.operands[0].shape)
        case Contract():
            return sweep_ns(broadcast_shapes(*(operand.shape for operand in node.operands)))
        case Write():
            return sweep_ns(node.region) * (_LEAST_LANES if node.picks and node.region else 1)
        case Region():
            return (nodes_ns(node.body) + INSTRUCTION_NS) * (node.most_turns if isinstance(node, Repeat) else 1)
        case Host():  # it may be a factorisation of a matrix
            return LONGEST_HOST_STEP_NS + LONGEST_HOST_ITEM_NS * sum(x.most_items**1.5 for x in node.operands)
        case Item() if isinstance(node.operands[0], Host):
            return LONGEST_HOST_ITEM_NS * node.most_items
    return INSTRUCTION_NS if node.is_effect else 0


def nodes_ns(nodes: Iterable[Node]) -> float:
    """Return the longest that these nodes may take together."""
    return sum(map(node_ns, nodes))


# Break-even points: the least or the most time that some work may take for a choice to pay.

SHARED_NUMBER_NS = 0.75  # a single number is stored for later steps, rather than computed again
RECOMPUTED_ITEM_NS = 0.5  # at most: an item is computed again wherever it is needed
GPU_RECOMPUTED_ITEM_NS = 3  # the same on a GPU, for an item that is made from little memory
KEPT_ITEM_NS = 2.5  # an item that two loops over a row both need is stored by the first
TRANSPOSED_ITEM_NS = 3  # at most: an item is so cheap that transposing it in registers pays
LIGHT_STEP_NS = 100  # at most, on average: a region's steps are so short that they become one kernel
MIDDLING_STEP_NS = 1_250  # the same for a region of few statements, which is quick to optimise
GIL_RELEASE_NS = 2_000  # a plan lets go of the GIL
THREADS_NS = 3_000  # a generated kernel runs on all threads
THREADED_REDUCTION_NS = 5_000  # a reduction to a few results gets a step of its own, so that threads can share it
LARGE_CHOICE_NS = 250  # a choice between two stored arrays becomes a branch
SPECULATED_ARM_NS = 500  # at most: all turns run an arm, so that they can run in vectors
UNPOLLED_LOOP_NS = 25_000_000  # at most: a loop ends soon enough to need no poll
CHAINED_PRODUCT_NS = 12_000  # a product may begin a chain that runs block by block
MASKED_PRODUCT_NS = 500_000  # a chain looks for the columns of a product that a mask makes of no account
LOOP_OF_PRODUCTS_NS = 100_000  # the products with vectors in a loop become one product of matrices
ONEDNN_ROW_NS = 256  # oneDNN takes a product of one row. Generated code starts sooner, and fuses its operands' work
ONEDNN_MATRIX_NS = 4_096  # oneDNN takes a product of matrices
ONEDNN_BATCH_NS = 65_536  # oneDNN takes a batch, of which it starts anew for each matrix and needs each to be dense
ONEDNN_THREADS_NS = 1_024  # a call of oneDNN may be cut into tasks for the threads

# The tasks of a oneDNN step.

TASK_NS = 700  # to start one more primitive
HANDOVER_NS = 1_000  # to give work to other threads, and to hear that it is done
READ_BYTE_NS = 0.02  # each byte that a task reads, or writes
STAGED_BYTE_NS = 0.05  # each byte of a slice that is copied, so that a task has it dense
STAGED_RUN_NS = 3  # each separate run of bytes in a slice

# Work under a mask.

STREAMED_BYTE_NS = 0.04  # to read or write a byte of a large array in order
SCANNED_FLAG_NS = 0.04  # to look at an item of a mask
LISTED_ROW_NS = 4  # to list a selected row. One thread does that, while all share the rest
PICKED_ROW_NS = 1.5  # to read or write a row at a place that a table gives
SECOND_ROUTE_GAIN_NS = 15_000  # the least that a thin mask must save, for the route to be worth compiling

# The lengths into which long work is cut.

NEST_PIECE_NS = 1 << 12  # the turns that a thread claims at once
REDUCTION_CHUNK_NS = 1 << 14  # the part of a reduction that leaves one partial result
POLL_INTERVAL_NS = 1 << 19  # between two looks at the clock in a generated loop
KERNEL_PIECE_NS = 1 << 21  # between two chances for a long kernel to hear a signal
LONGEST_BLOCK_NS = 1 << 27  # the iterations of a loop that run together, with no poll between them

# The compiler: the least time that one more piece of code must save a call to be worth compiling.

NEW_BRANCH_GAIN_NS = 10
NEW_KERNEL_GAIN_NS = 7_500

# What compiling costs, and what a function may spend on it before its calls have earned anything.

ALLOWANCE_NS = 200_000_000
WRITTEN_OUT_ALLOWANCE_NS = 400_000_000  # more, for the turns that its first plans write out
TRACE_NS = 1_500_000  # to start planning a call, and to make its entry
TRACED_STATEMENT_NS = 100_000  # a statement that is traced along every path, beyond its operations
TRACED_TURN_NS = 25_000  # a turn of a `for` statement
CANDIDATE_NS = 400_000  # to try whether such a turn can stand for the others
GUARD_NS = 15_000
REPEATED_READ_NS = 5_000  # of a value that has its guard already
NEW_SHAPE_NODE_NS = 2_000_000  # a node's part in the kernels for shapes that its line has not had
COMPILED_NODE_NS = 250_000  # to take a node through the passes and the partitioner
DERIVED_BYTE_NS = 0.5  # each byte that is made once from frozen arrays, as packed weights are
KERNEL_NS = 8_000_000  # to lower a kernel and to compile it
KERNEL_LINE_NS = 250_000  # each line of its loop IR
TILE_LINES = 160  # that would take as long as the tiles of a generated matrix product


def tracing_ns(nodes: int) -> float:
    """Return the time to record an operation that adds this many nodes."""
    return NEW_OPERATION_NS * (0.7 + 0.25 * nodes)


def compile_ns(nodes: int, derived_bytes: int, kernel_lines: Iterable[int]) -> float:
    """Return the time to compile a graph, given the length of each of its different kernels."""
    kernels_ns = sum(KERNEL_NS + lines * KERNEL_LINE_NS for lines in kernel_lines)
    return nodes * COMPILED_NODE_NS + derived_bytes * DERIVED_BYTE_NS + kernels_ns


# Tracing a call that is not one plan. These are on the high side.

TRACED_CALL_NS = 120_000  # to start a trace and to end it
TRACED_OPERATION_NS = 3_000  # to record an operation that the tape has seen before
NEW_OPERATION_NS = 250_000  # to record one for the first time
MEMBRANE_CROSSING_NS = 2_000  # to wrap a value from outside
FLUSH_NS = 10_000  # to run a tape, beyond its own work
LONG_OVERHEAD_NS = 20_000_000  # a trace that has cost this much, and has not paid, goes eager
EAGER_DEBT_NS = 2_000_000  # an eager call on which the membrane has spent this much runs its hot code plain
LONG_RECORDING_NS = 60_000_000  # so does one that has spent this much on new operations

# What NumPy spends and a plan does not, and what a plan spends on the calls that it leaves to NumPy.

SMALL_NUMPY_CALL_NS = 1_000  # an operation on a few items
NUMPY_ITEM_NS = 0.35  # each item of a simple one, on the low side
TEMPORARY_BYTE_NS = 0.02  # each byte of a temporary array
NUMPY_INSTRUCTION_NS = 0.04  # each further instruction on eight bytes of such an array
NUMPY_MASK_ITEM_NS = 0.5  # each item of a mask that it selects by
CALLBACK_NS = 5_000  # to pause a plan for a call of Python, and to check its guards again
NUMPY_STEP_NS = 20_000  # a step of a plan that calls NumPy, on the high side
COPIED_BYTE_NS = 0.1  # each byte of such a step's results, which are copied into the plan's memory

# A loop that is compiled by itself

PYTHON_STATEMENT_NS = 60  # what Python takes for a statement, on the low side
LOOP_START_NS = 8_000  # to start the loop's plan
LOOP_EXIT_NS = 25_000  # to start it, and to leave it by an exit
LIST_NS = 60_000  # to hand a list to the plan, and to take it back
LIST_ITEM_NS = 30  # each of its items
WATCHED_ITEM_NS = 8  # of a packed container, to see that a callback has not changed it
LOOP_DEBT_NS = 400_000  # a loop that has lost this much is left to Python for a while
LOOP_CREDIT_NS = 2_000_000  # at most: what a loop has gained, against later losses
