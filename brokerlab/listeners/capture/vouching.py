"""The kernel's rule that marks a broker's SYN-ACKs while its listener vouches for it.

A switch lets a client in by itself only on a marked SYN-ACK. So with no controller running, a
broker that has restarted, and may have lost messages, gets no client.

The kernel removes the table with the `nft` that owns it, which ends with the listener. It also
stops marking at the first refused connection, which may come before the listener has noticed.
"""

import os
import subprocess

from brokerlab.formats.control import TRUSTED_DSCP
from brokerlab.formats.listener_config import ListenerConfig


def _table(config: ListenerConfig) -> str:
    """On one line, which `nft` takes as one transaction."""
    port, mark = config.port, f"ip dscp set {TRUSTED_DSCP}"
    return (
        f"add table ip brokerlab_vouching_{port} {{ flags owner; "
        "set refused { typeof tcp sport; flags dynamic; size 1; }; "
        "chain answers { type filter hook postrouting priority 340; "
        f"tcp sport {port} tcp flags & (syn | rst) != 0 jump handshake; }}; "
        "chain handshake { tcp flags & rst == rst tcp sequence 0 add @refused { tcp sport }; "
        f"tcp flags & syn == syn ip daddr {config.virtual_ip} tcp sport != @refused {mark}; "
        "}; }\n"
    )


class Vouching:
    def __init__(self, config: ListenerConfig) -> None:
        self._script = _table(config).encode()
        self._process = 0
        self._owner: subprocess.Popen[bytes] | None = None

    def vouch_for(self, process: int) -> None:
        """Mark the answers of this run of the broker, or of none if it is 0."""
        if process == self._process:
            return
        self._process = process
        if self._owner:
            self._owner.kill()
            self._owner.communicate()
            self._owner = None
        if process:
            self._owner = subprocess.Popen(
                ["nft", "--interactive"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"HOME": os.devnull},  # where it would keep a history
            )
            assert self._owner.stdin
            self._owner.stdin.write(self._script)
