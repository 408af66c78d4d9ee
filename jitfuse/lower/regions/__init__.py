"""Loops and branches. A light one becomes one kernel, a nest; a heavy one becomes steps that the runtime walks."""
