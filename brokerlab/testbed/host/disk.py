"""A file system on the machine's disk that ends with the lab, however the lab ends.

It lies in a file with no name, on a loop device that lets go of that file once nothing has it
mounted. The only mounts are in the lab's own namespaces, so no clean-up code has to run.
"""

import contextlib
import errno
import os
import shutil
import stat
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import requirements, syscalls
from brokerlab.testbed.host.processes import run_tool

VARIABLE, DEFAULT_FOLDER = "BROKERLAB_DISK", "/var/tmp"
MIN_BYTES, MAX_BYTES = 1 << 30, 256 << 30

_LOOP_CONTROL = Path("/dev/loop-control")
_GET_FREE, _CONFIGURE = 0x4C82, 0x4C0A
_AUTOCLEAR, _DIRECT_IO = 4, 16
_LOOP_CONFIG = struct.Struct("=II52xI240x")
"""The file, the block size and the flags."""
_BLOCK_BYTES = 4096
# The machine's own file system journals each sync, and a second journal would double its cost.
_FEATURES = "^has_journal,^resize_inode,sparse_super2"
_FORMAT = ("-q", "-m", "0", "-O", _FEATURES, "-E", "nodiscard,lazy_itable_init")
_OPTIONS = "noinit_itable,discard"
"""Nothing is written in the background, and what is deleted goes back to the machine."""


def chosen_folder() -> Path:
    """The folder whose disk is used. Raises CannotRun if this machine cannot lend it."""
    requirements.demand(requirements.DISK)
    folder = Path(os.environ.get(VARIABLE) or DEFAULT_FOLDER)
    advice = f"for `storage: disk`, set {VARIABLE} to a folder on a disk"
    if not folder.is_dir():
        raise CannotRun(f"there is no folder {folder}; {advice}")
    if run_tool("stat", "--file-system", "--format=%T", "--", folder).strip() in ("tmpfs", "ramfs"):
        raise CannotRun(f"{folder} is in memory; {advice}")
    if shutil.disk_usage(folder).free < MIN_BYTES:
        raise CannotRun(f"{folder} has less than {MIN_BYTES >> 30} GiB free; {advice} with room")
    if not _LOOP_CONTROL.exists():
        raise CannotRun("`storage: disk` needs loop devices; run `sudo modprobe loop`")
    return folder


@contextlib.contextmanager
def mounted(target: Path) -> Iterator[Path]:
    """Mount an empty one, as large as the disk's free space, on a new folder in the lab's own."""
    folder, device = chosen_folder(), target.with_suffix(".device")
    target.mkdir()
    try:
        with tempfile.TemporaryFile(dir=folder) as image:
            image.truncate(min(shutil.disk_usage(folder).free, MAX_BYTES))
            with _attached(image, device):
                run_tool("mkfs.ext4", *_FORMAT, device)
                syscalls.mount(str(device), str(target), "ext4", options=_OPTIONS)
    except OSError as error:
        raise CannotRun(f"cannot make the lab's disk in {folder}: {error.strerror}") from None
    try:
        target.chmod(0o700)
        yield target
    finally:
        syscalls.unmount(str(target))


def _attached(image: IO[bytes], device: Path) -> IO[bytes]:
    """A loop device for a file, open at this path: a container's /dev may not show a new one."""
    import fcntl  # Not at the top: Windows has none, and can still check a file.

    config = _LOOP_CONFIG.pack(image.fileno(), _BLOCK_BYTES, _AUTOCLEAR | _DIRECT_IO)
    while True:
        with _LOOP_CONTROL.open("rb") as control:
            number = fcntl.ioctl(control, _GET_FREE)
        major, minor = Path(f"/sys/block/loop{number}/dev").read_text().split(":")
        device.unlink(missing_ok=True)
        os.mknod(device, stat.S_IFBLK | 0o600, os.makedev(int(major), int(minor)))
        loop = device.open("r+b", buffering=0)
        try:
            fcntl.ioctl(loop, _CONFIGURE, config)
        except OSError as error:
            loop.close()
            if error.errno != errno.EBUSY:  # or another program took it first
                raise
        else:
            return loop
