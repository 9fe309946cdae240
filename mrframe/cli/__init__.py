"""The `mrframe` command. Nothing heavy is imported until a command runs."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings

from mrframe.errors import Error, InputWarning


def main() -> None:
    # A short run makes little but modules, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from mrframe.cli.app import app

    # Leave by the usual way, which stops Ray and removes its files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            app(prog_name="mrframe")
    except Error as error:
        say(str(error))
        sys.exit(1)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def say(message: str) -> None:
    """One line on standard error, which names options by their flags alone."""
    message = re.sub(r"\b[a-z_]+= \((--[a-z -]+)\)", r"\1", " ".join(message.splitlines()))
    message = re.sub(r"\S*/mrframe-\w+/(?=standard input)", "", message)
    print(f"mrframe: {inert(message)}", file=sys.stderr)


def inert(text: str) -> str:
    """Control codes in the data must not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
