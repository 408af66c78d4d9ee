"""Writes out the factorisation of the smallest matrices, so that it fuses, and stays in registers inside a loop.

The steps, and the pivots that send a matrix to LAPACK, are those of runtime/routines/vector/factor.hpp.
"""

from __future__ import annotations

import math

import numpy as np

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Native, Node
from jitfuse.passes.native.rows import RowWriter

_LARGEST, _MOST_COLUMNS = 4, 6
_TINY, _LEAST_PIVOT, _GREATEST_PIVOT = 2.0**-20, 2.0**-60, 2.0**60

Matrix = list[list[Node]]


class _Factoring(RowWriter):
    def __init__(self, graph: Graph, node: Native, operands: list[Node]) -> None:
        super().__init__(graph, node, operands)
        self.size = operands[0].shape[-1]
        self.sound: list[Node] = []  # the tests that a matrix has to pass

    def _matrix(self, operand: int) -> Matrix:
        columns = self.operands[operand].shape[len(self.batch) + 1 :]
        return [[self.item(operand, i, *j) for j in np.ndindex(columns)] for i in range(self.size)]

    def _test(self, pivot: Node, scale: Node) -> None:
        self.sound.append(
            self.op("greater", pivot, self.op("maximum", self.op("multiply", scale, _TINY), _LEAST_PIVOT))
        )
        self.sound.append(self.op("less", pivot, _GREATEST_PIVOT))

    def _less_product(self, item: Node, a: Node, b: Node) -> Node:
        return self.op("subtract", item, self.op("multiply", a, b))

    def _pivot(self, rows: Matrix, k: int) -> list[Node]:
        """Bring the first row with the largest item of column k to the top, and return the test of each exchange.

        Each row that beats the top one changes places with it, so the rest may end in another order than LAPACK's.
        """
        exchanges = []
        for row in rows[k + 1 :]:
            exchanges.append(beats := self.op("greater", self.op("absolute", row[k]), self.op("absolute", rows[k][k])))
            for j in range(k, len(row)):
                rows[k][j], row[j] = (
                    self.op("where", beats, row[j], rows[k][j]),
                    self.op("where", beats, rows[k][j], row[j]),
                )
        return exchanges

    def _eliminate(self, right: Matrix) -> tuple[Matrix, list[Node]]:
        matrix = self._matrix(0)
        scales = [self.fold("maximum", [self.op("absolute", item) for item in column]) for column in zip(*matrix)]
        rows, exchanges = [left + rest for left, rest in zip(matrix, right)], []
        for k, top in enumerate(rows):
            exchanges += self._pivot(rows, k)
            self._test(self.op("absolute", top[k]), scales[k])
            for row in rows[k + 1 :]:
                factor = self.op("multiply", row[k], self.op("divide", 1, top[k]))
                row[k + 1 :] = [
                    self._less_product(*pair) for pair in zip(row[k + 1 :], [factor] * len(row), top[k + 1 :])
                ]
        return rows, exchanges

    def solved(self, right: Matrix) -> Matrix:
        (rows, _), n = self._eliminate(right), self.size
        for k in reversed(range(n)):
            top, inverse = rows[k], self.op("divide", 1, rows[k][k])
            top[n:] = [
                self.op("divide", x, top[k]) if len(top) == n + 1 else self.op("multiply", x, inverse) for x in top[n:]
            ]
            for row in rows[:k]:
                row[n:] = [self._less_product(item, row[k], x) for item, x in zip(row[n:], top[n:])]
        # Whatever is not finite in a column of the solution has reached its first item.
        self.sound += [self.op("less", self.op("absolute", item), math.inf) for item in rows[0][n:]]
        return [row[n:] for row in rows]

    def determinant(self) -> Node:
        rows, exchanges = self._eliminate([[] for _ in range(self.size)])
        product = self.fold("multiply", [row[k] for k, row in enumerate(rows)])
        return (
            self.op("where", self.fold("bitwise_xor", exchanges), self.op("negative", product), product)
            if exchanges
            else product
        )

    def cholesky(self, matrix: Matrix) -> Matrix:
        lower = [[self.graph.constant(0.0)] * self.size for _ in range(self.size)]
        for j in range(self.size):
            for i in range(j, self.size):
                rest = matrix[i][j]
                for k in range(j):
                    rest = self._less_product(rest, lower[i][k], lower[j][k])
                if i == j:
                    self._test(rest, matrix[j][j])
                lower[i][j] = (
                    self.op("sqrt", rest) if i == j else self.op("multiply", rest, self.op("divide", 1, lower[j][j]))
                )
        return lower

    def result(self, name: str) -> Node:
        match name:
            case "inv":
                identity = np.eye(self.size)
                return self.stacked(self.solved([list(map(self.graph.constant, row)) for row in identity]))
            case "solve":
                return self.stacked(self.solved(self._matrix(1)))
            case "solve1":
                return self.stacked([item for (item,) in self.solved(self._matrix(1))])
            case "det":
                return self.stacked(self.determinant())
            case "slogdet":
                determinant = self.determinant()
                return self.stacked(
                    [self.op("copysign", 1, determinant), self.op("log", self.op("absolute", determinant))]
                )
            case "cholesky_lo":
                return self.stacked(self.cholesky(self._matrix(0)))
        return self.stacked(list(zip(*self.cholesky(list(map(list, zip(*self._matrix(0))))))))


def as_elimination(graph: Graph, node: Native, operands: list[Node]) -> Node | None:
    """Add the arithmetic in the place of a node, if that solves or factorises tiny real matrices."""
    name = node.ufunc.rpartition(".")[2]
    if not name.startswith(("inv", "solve", "det", "slogdet", "cholesky")) or node.dtype != np.float64:
        return None
    size, columns = operands[0].shape[-1], operands[-1].shape[-1]
    if type(size) is not int or type(columns) is not int or size > _LARGEST or columns > _MOST_COLUMNS:
        return None
    factoring = _Factoring(graph, node, operands)
    result = factoring.result(name)
    return factoring.unless(factoring.op("invert", factoring.fold("bitwise_and", factoring.sound)), result)
