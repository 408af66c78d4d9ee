from jitfuse.codegen import index as ix
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import Node


def expand_contractions(graph: Graph) -> Graph:
    """Writes the contractions that neither oneDNN nor the GEMM took as a product and a sum, which fuse like any others."""

    def expand(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node.kind != "contract" or "nest" in node.attrs:
            return None
        product = new.elementwise("multiply", *operands, label=node.op)
        if not node["reduced"]:
            return product
        axes = tuple(range(node.ndim, product.ndim))
        total = new.add(
            "reduce", [product], (*node.shape, *[1] * len(axes)), node.dtype, "add", axes=axes, label=node.op
        )
        return new.reindex(total, node.shape, [*ix.axes(node.shape), *[0] * len(axes)])

    return graph.rewritten(expand)
