"""Large modules load on the first miss that needs them."""

import logging  # noqa: F401  first, so that a fork takes its lock, which imports need, after this one
import os
import threading

# Held meanwhile. A child that was forked in mid-import would wait for ever for the thread that it does not have.
LOADING = threading.RLock()
os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)
