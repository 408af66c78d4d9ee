"""The order of the passes that choose a route for each product."""

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.ir.contraction import analyse
from jitfuse.ir.convolution import as_convolution
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Reindex
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.products.chains.seeds import seeds_in
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.gathered_products import gather_before_products
from jitfuse.passes.products.reserve_for_gemm import reserve_for_gemm
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.products.split_depth import split_depth
from jitfuse.passes.runner import Passes
from jitfuse.target.machine import Target


def _has_convolutions(graph: Graph) -> bool:
    if not any(isinstance(node, Reindex) and node.may_overlap for node in graph):
        return False
    products = (analyse(node) for node in graph if isinstance(node, Contract) and node.size != 0)
    return any(product.is_concrete and as_convolution(product) for product in products)


def route_products(passes: Passes, options: Options, target: Target) -> None:
    """Give each product to a library or to the GEMM, or else write it as a sum."""
    packing_only = not options.enabled("frozen_work")
    if options.enabled("fusion"):
        passes.run_if("gathered_products", gather_before_products)
    if target.gpu and "gemm" not in options.disable:
        with LOADING:
            from jitfuse.passes.gpu_products.select import select_gpu_products
        passes.run(select_gpu_products, options)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    has_convolutions = _has_convolutions(passes.graph)
    if all(map(options.enabled, ("chains", "gemm", "fusion"))) and (seeds := seeds_in(passes.graph, has_convolutions)):
        with LOADING:
            from jitfuse.passes.products.chains.bodies import form_chains
        passes.run(form_chains, seeds, target.cpu)
    if options.enabled("direct_convolutions") and options.enabled("gemm") and has_convolutions:
        with LOADING:
            from jitfuse.passes.convolutions.select import select_convolutions
        passes.run(select_convolutions, options, target)
    if options.enabled("gemm"):
        passes.run(reserve_for_gemm, options, target)
    if options.enabled("onednn"):
        if any(isinstance(node, Contract) and node.dtype == "float32" and not node.why for node in passes.graph):
            with LOADING:
                from jitfuse.passes.onednn.select import select_onednn
            passes.run(select_onednn, options, target)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    if options.enabled("gemm"):
        if options.enabled("split_depth"):
            passes.run(split_depth, target)
        passes.run(select_gemm, target, may_skip=options.enabled("zero_skipping"))
        passes.run(hoist_frozen_work, packing_only=packing_only)
    passes.run(expand_contractions)
