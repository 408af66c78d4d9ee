"""The order of the passes that choose a route for each product."""

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.ir.node import Contract
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.gathered_products import gather_before_products
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.products.split_depth import split_depth
from jitfuse.passes.runner import Passes
from jitfuse.target.machine import Target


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
    if options.enabled("onednn"):
        if any(isinstance(node, Contract) and node.dtype == "float32" for node in passes.graph):
            with LOADING:
                from jitfuse.passes.onednn.select import select_onednn
            passes.run(select_onednn, options, target)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    if options.enabled("gemm"):
        if options.enabled("split_depth"):
            passes.run(split_depth, target)
        passes.run(select_gemm, target)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    passes.run(expand_contractions)
