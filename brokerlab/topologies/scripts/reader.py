"""Runs a Mininet script against stand-ins, in a dry run, up to where its network is complete."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from mininet.link import TCLink
from mininet.net import Mininet
from mininet.node import CPULimitedHost
from mininet.topo import Topo

from brokerlab.formats import dry_run, user_code
from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.topologies.scripts import stand_ins
from brokerlab.topologies.scripts.recorder import Recorder
from brokerlab.topologies.scripts.recording import Recording

LIMIT_S = 60


class _Imported(BaseException):
    """Leaves a file that runs a network as it is imported, when another one is asked for."""


def read_script(
    path: Path, name: str | None, options: Mapping[str, Any], args: Sequence[str]
) -> Recording:
    """The network of the Topo or function `name`, or else of the file run as a program."""
    try:
        return dry_run.call(lambda run: _Reader(run, path).script(name, options, args), LIMIT_S)
    except dry_run.Unfinished as error:
        raise Misplaced(("path",), f"{path} {error}") from None


def read_topo(topo: Any) -> Recording:
    return dry_run.call(lambda run: _Reader(run, None).topo(topo), LIMIT_S)


class _Reader:
    def __init__(self, run: dry_run.DryRun[Recording], path: Path | None) -> None:
        self._run, self._path = run, path
        self._recorder = Recorder(path)
        self._is_importing = False
        run.on_skip = self._recorder.skipped
        stand_ins.install(self._recorder, self._end)

    def script(
        self, name: str | None, options: Mapping[str, Any], args: Sequence[str]
    ) -> Recording:
        path = self._path
        assert path
        os.chdir(path.parent)
        sys.path.insert(0, str(path.parent))
        sys.argv = [str(path), *args]
        module = ModuleType("brokerlab_script" if name else "__main__")
        module.__file__, sys.modules[module.__name__] = str(path), module
        self._is_importing = bool(name)
        self._call("path", lambda: exec(compile(path.read_bytes(), path, "exec"), vars(module)))
        self._is_importing = False
        if self._recorder.nets and not name:
            if options:
                raise Misplaced(("options",), "these are for a `name`; a program takes `args`")
            return self._recording(idles=False)
        if self._recorder.nets:
            self._recorder.reset()
        name, maker = _maker(path, vars(module), name)
        made = self._call("name", lambda: maker(**options))
        if self._recorder.nets:
            return self._recording(idles=False)
        if not isinstance(made, Topo):
            cause = f"{name} returns {type(made).__name__}, not a Topo, and builds no Mininet"
            raise Misplaced(("name",), cause)
        return self.topo(made)

    def topo(self, topo: Any) -> Recording:
        """As `mn --link tc --host cfs` builds it."""
        self._call("name", lambda: Mininet(topo, link=TCLink, host=CPULimitedHost).start())
        return self._recording(idles=True)

    def _call(self, key: str, function: Callable[[], object]) -> object:
        recorder = self._recorder
        try:
            return function()
        except _Imported:
            return None
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and not error.code:
                return None
            cause = user_code.describe(error, self._path)
            if not (recorder.was_misled and recorder.controllers_of):
                raise Misplaced((key,), cause) from None
            # Without the message, which may quote a command.
            place = cause.partition(f": {type(error).__name__}")[0].rpartition("/")[2]
            remark = (
                f"the rest is not run: with no running network, this raises {type(error).__name__}"
            )
            recorder.notes.add(remark, place)
            self._run.finish(self._recording(idles=False))

    def _end(self, idles: bool) -> None:
        if self._is_importing:
            raise _Imported
        if not self._recorder.nets:
            raise ValueError("the script waits for ever, and has built no Mininet")
        # A script's `finally` stops its network on the way out of an error, which counts.
        if not idles and isinstance(failure := sys.exception(), Exception):
            raise failure
        try:
            self._run.finish(self._recording(idles))
        except Exception as error:
            self._run.finish(Misplaced(("path",), user_code.describe(error, self._path)))

    def _recording(self, idles: bool) -> Recording:
        """A script that never idles at a prompt is an experiment, and its set-up is wanted."""
        if self._recorder.before_test and not idles:
            return self._recorder.before_test
        return self._recorder.snapshot()


def _maker(path: Path, names: dict[str, Any], name: str | None) -> tuple[str, Callable[..., Any]]:
    """The class or function of that name. With no name, the file's only Topo."""
    own = {
        key: value
        for key, value in names.items()
        if callable(value) and not getattr(value, "__module__", "").startswith("mininet.")
    }
    classes = {k: v for k, v in names.items() if isinstance(v, type) and issubclass(v, Topo)}
    classes.pop("Topo", None)
    listed = names.get("topos", {})  # What `mn --custom` reads.
    if name:
        makers = own | classes | listed
        if name in makers:
            return name, makers[name]
        hint = suggestion(name, makers) if makers else "it has none"
        raise Misplaced(("name",), f"{path.name} has no Topo {name!r}, or such function; {hint}")
    makers = listed or {key: value for key, value in classes.items() if key in own}
    if len(makers) == 1:
        return next(iter(makers.items()))
    hint = f"; choose from {', '.join(makers or own)}" if makers or own else ""
    raise Misplaced(
        ("path",), f"{path.name} builds no Mininet when it is run; give `args` or `name`{hint}"
    )
