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


def main() -> None:
    # As an exception, so that half-written files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Collecting torch's own objects on the way out would add half a second to every command.
    atexit.register(gc.freeze)
    try:
        with recorded_as(shlex.join(["brdro-pipe", *(word for word in sys.argv[1:] if word != "--json")])):
            app(prog_name="brdro-pipe")
    except (UserError, OSError) as error:
        message = _explain(error)
        say(f"Error: {message}")
        if "--json" in sys.argv and is_leader():
            print(json.dumps({"error": message}))
        sys.exit(2)


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({error.strerror}). Nothing finished was lost. "
            "Free some space (see `brdro-pipe clean`) and repeat the command."
        )
    return f"{error}. Check the path and its permissions."
