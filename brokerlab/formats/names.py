"""Names that a file gives to things on a broker."""

from typing import Annotated

from pydantic import AfterValidator


def _queue_name(name: str) -> str:
    if not 0 < len(name.encode()) <= 255 or not name.isprintable():
        raise ValueError("a queue's name is 1 to 255 bytes of printable text")
    if name.startswith("amq."):
        raise ValueError("brokers keep names that start with `amq.` to themselves")
    return name


QueueName = Annotated[str, AfterValidator(_queue_name)]
