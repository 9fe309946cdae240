"""The `mrframe` command. Nothing heavy is imported until a command runs."""

import os
import signal
import sys

from mrframe.errors import Error


def main() -> None:
    from mrframe.cli.app import app

    # Leave by the usual way, which stops Ray and removes its files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="mrframe")
    except Error as error:
        print(f"mrframe: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
