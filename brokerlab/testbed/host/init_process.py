"""A program that stands in for its child: it passes signals down and the exit status up.

It runs twice for a lab's owner: in the place of the original process, and as the first process of
the new PID namespace, where it also reaps orphans. It is started with its signals blocked.
"""

import os
import signal
import sys

SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_FROM_TERMINAL = 0x80


def supervise(child: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not pid:
            caught = signal.sigwaitinfo(SIGNALS)
            # Ctrl-C reaches the whole process group by itself. A hang-up may reach only its leader.
            typed = caught.si_code == _FROM_TERMINAL and caught.si_signo != signal.SIGHUP
            if caught.si_signo != signal.SIGCHLD and not typed:
                os.kill(child, caught.si_signo)


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1])))
