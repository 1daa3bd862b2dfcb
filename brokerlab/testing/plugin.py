"""The fixtures and the marker. pytest loads this in every session, so it imports little."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from brokerlab.formats.errors import BrokerlabError
from brokerlab.testing.remote import RemoteLab


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "brokerlab(scenario=None, **settings): the lab that the `brokerlab` fixture starts",
    )


@contextlib.contextmanager
def _started(
    folder: Path, base: Path, /, scenario: str | Path | None = None, **settings: object
) -> Iterator[RemoteLab]:
    with contextlib.ExitStack() as stack:
        try:
            lab = stack.enter_context(RemoteLab(folder, base, scenario, settings))
        except BrokerlabError as error:
            raise pytest.fail.Exception(f"brokerlab: {error}", pytrace=False) from None
        yield lab


@pytest.fixture
def brokerlab(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[RemoteLab]:
    """A new lab for this test, as its `brokerlab` marker describes it."""
    marker = request.node.get_closest_marker("brokerlab") or pytest.mark.brokerlab.mark
    folder = tmp_path_factory.mktemp("brokerlab")
    with _started(folder, request.path.parent, *marker.args, **marker.kwargs) as lab:
        yield lab


@pytest.fixture(scope="session")
def brokerlab_factory(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., RemoteLab]]:
    """Takes the marker's arguments, and starts a lab that lasts until the session ends."""
    with contextlib.ExitStack() as labs:

        def start(scenario: str | Path | None = None, **settings: object) -> RemoteLab:
            folder, base = tmp_path_factory.mktemp("brokerlab"), request.config.rootpath
            return labs.enter_context(_started(folder, base, scenario, **settings))

        yield start
