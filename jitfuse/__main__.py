"""Runs the command line as `python -m jitfuse`."""

import sys

from jitfuse.cli import main

if __name__ == "__main__":
    sys.exit(main())
