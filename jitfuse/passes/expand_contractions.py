from jitfuse.codegen import index as ix
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import Node


def expand_contractions(graph: Graph) -> Graph:
    """Writes the contractions that no library took as a product and a sum, which fuse like any others."""

    def expand(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node.kind != "contract":
            return None
        product = new.elementwise("multiply", *operands, label=node.op)
        if not node["reduced"]:
            return product
        axes = tuple(range(node.ndim, product.ndim))
        total = new.add(
            "reduce", [product], (*node.shape, *[1] * len(axes)), node.dtype, "add", axes=axes, label=node.op
        )
        result = new.reindex(total, node.shape, [*ix.axes(node.shape), *[0] * len(axes)])
        # A sum of negative zeros is -0.0, but a product of matrices starts from +0.0.
        zero = new.constant(0, node.dtype)
        return new.elementwise("add", result, zero, label=node.op) if node.dtype.kind == "f" else result

    return graph.rewritten(expand)
