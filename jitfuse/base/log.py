"""The package's logger. `JITFUSE_LOG` names a level, and sends that to standard error."""

import logging
import os

log = logging.getLogger("jitfuse")


def _configure(setting: str) -> None:
    level = (logging.getLevelNamesMapping() | {"1": logging.INFO}).get(setting.upper())
    if level is None:
        return log.warning("JITFUSE_LOG must be a level such as info or debug, not %r", setting)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("jitfuse: %(message)s"))
    log.addHandler(handler)
    log.setLevel(level)


if os.environ.get("JITFUSE_LOG", "0") not in ("", "0"):
    _configure(os.environ["JITFUSE_LOG"])
