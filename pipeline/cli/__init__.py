"""The `brdro-pipe` command. It parses and prints, and computes nothing."""

import atexit
import errno
import gc
import json
import shlex
import signal
import sys

from brdro_pipe.cli.commands import app
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import is_leader
from brdro_pipe.graph import recorded_as
from brdro_pipe.stages.progress import say

INTERRUPTED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def main() -> None:
    # As an exception, so that half-written files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Collecting torch's own objects on the way out would add half a second to every command.
    atexit.register(gc.freeze)
    try:
        with recorded_as(shlex.join(["brdro-pipe", *(word for word in sys.argv[1:] if word != "--json")])):
            app(prog_name="brdro-pipe")
    except (UserError, OSError) as error:
        say(f"Error: {_explain(error)}")
        _tell_scripts(_explain(error))
        sys.exit(2)
    except SystemExit as stop:
        if stop.code in INTERRUPTED:
            message = "Stopped. Repeat the command to go on from what was saved."
            say(message)
            _tell_scripts(message)
        elif describe := getattr(stop.__context__, "format_message", None):  # the parser has shown it
            _tell_scripts(describe())
        raise


def _tell_scripts(message: str) -> None:
    if "--json" in sys.argv and is_leader():
        print(json.dumps({"error": message}))


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({error.strerror}). Nothing finished was lost. "
            "Free some space (see `brdro-pipe clean`) and repeat the command."
        )
    cause = f"{error.strerror}: {error.filename}" if error.filename else error
    return f"{cause}. Check the path and its permissions."
