"""The command line. This module imports little, so that Ctrl-C is handled from the start."""

import signal
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    try:
        from minigcn.cli.running import run_command

        return run_command(argv)
    except KeyboardInterrupt:
        print("minigcn: error: Interrupted. No file was left half written.", file=sys.stderr)
        return 130


def run_program() -> int:
    """`main`, in a process of its own. SIGTERM unwinds it, which removes a half-written file."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return main()
