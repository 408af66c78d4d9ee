"""Which version of the compiler this process runs. Its files are looked at before most of them are read."""

import os

from jitfuse.codegen.sources import Sources

# What comes before the graph, or after the plan, shapes no plan.
COMPILER = Sources(os.path.dirname(os.path.dirname(__file__)), ignored={"codegen", "frontend", "ops", "reports"})
