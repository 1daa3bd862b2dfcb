"""A program that removes cgroups once its standard input ends, as it does when the lab dies.

It leaves its parent at once, so that killing the lab's whole tree of processes spares it.
"""

import errno
import os
import sys
import time
from pathlib import Path

_PATIENCE_S = 60


def remove(group: Path, deadline: float) -> None:
    while True:
        try:
            return group.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                return None
            time.sleep(0.02)  # Its processes are still dying.


if __name__ == "__main__" and not os.fork():
    sys.stdin.buffer.read()
    end = time.monotonic() + _PATIENCE_S
    for name in sys.argv[1:]:
        remove(Path(name), end)
