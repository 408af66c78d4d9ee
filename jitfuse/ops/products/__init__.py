"""Matrix products, `einsum` and the layers of `jitfuse.nn`."""
