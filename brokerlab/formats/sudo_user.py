"""The user who called sudo, who owns a run's files and runs its commands."""

import os
from pathlib import Path


def _ids() -> tuple[int, int]:
    if os.geteuid() or "SUDO_UID" not in os.environ:
        return os.getuid(), os.getgid()
    return int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", os.environ["SUDO_UID"]))


def give(path: Path) -> None:
    """Make the caller the owner of a file or folder, and never of what a link points to."""
    if hasattr(os, "chown"):  # Windows has no owners to hand over.
        os.chown(path, *_ids(), follow_symlinks=False)


def as_caller() -> tuple[list[str], dict[str, str]]:
    """The words to put before a command, and the variables to give it, to run it as the caller."""
    import pwd

    uid, gid = _ids()
    prefix = ["setpriv", f"--reuid={uid}", f"--regid={gid}"]
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return [*prefix, "--clear-groups", "--"], {}
    names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    return [*prefix, "--init-groups", "--"], names
