"""Reading a user's file, up to a limit."""

from pathlib import Path


def read_bounded(path: Path, limit_bytes: int) -> bytes:
    """Raises ValueError with the file and the cause. The limit is a whole number of MiB."""
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(content) > limit_bytes:
        raise ValueError(f"{path}: larger than the limit of {limit_bytes >> 20} MiB")
    return content
