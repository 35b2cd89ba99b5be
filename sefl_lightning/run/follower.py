"""A process that a run starts to share its work."""

import json
import os
import sys
import threading

from sefl_lightning.core.errors import exit_with_cause
from sefl_lightning.core.startup import quick_imports

with quick_imports():
    from sefl_lightning.run.job import follow
    from sefl_lightning.run.processes import Place, in_group


def _end_with_the_leader() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns once the leader's end of the pipe has closed.
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_leader, daemon=True).start()
    print("ready", flush=True)
    # Nobody reads the pipe from here on.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    place = Place(**json.loads(sys.argv[1]))
    with exit_with_cause(), in_group(place):
        follow(place)
