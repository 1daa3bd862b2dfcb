"""Loading a user's os-ken app, or one written for Ryu, from which os-ken was forked."""

import contextlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from os_ken import cfg, exception
from os_ken.base import app_manager
from os_ken.controller.handler import get_dependent_services
from os_ken.ofproto import ofproto_v1_3 as ofp

from brokerlab.controller_apps.ryu_apps import discovery, threads
from brokerlab.formats import dry_run, user_code
from brokerlab.formats.errors import BadInput

_OUR_PLACE = "os_ken.controller.ofp_handler"
_OWN_PACKAGES = ("ryu", "ryu.app")
"""Not os-ken's, so that `from ryu.app import x` asks for x by Ryu's name."""
_WSGI = f"{__package__}.wsgi"
_SERVICES = {
    "os_ken.topology.api": "os_ken.topology.switches",
    "os_ken.app.ofctl.api": "os_ken.app.ofctl.service",
}
"""The app that answers each module's calls. os-ken credits that need to whoever imports it: us."""
_CHECK_LIMIT_S = 30


def _stand_in(name: str) -> str:
    """The module that answers to one of Ryu's names."""
    ported = name.replace("ryu", "os_ken", 1)
    if importlib.util.find_spec(ported):
        return ported
    package, _, sample = name.rpartition(".")
    if name == "ryu.app.wsgi":
        return _WSGI
    if package != "ryu.app":
        raise ModuleNotFoundError(f"os-ken, which stands in for Ryu, has no {name}", name=name)
    if importlib.util.find_spec(sample):
        return sample
    if sample == "simple_switch_13":
        return f"{__package__}.{sample}"
    raise ModuleNotFoundError(
        f"os-ken lacks this sample app; copy {sample}.py from Ryu to beside this file"
    )


class _RyuAsOsKen(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `import ryu.x` with the very module `os_ken.x`, so that events keep one class."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "ryu":
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name in _OWN_PACKAGES)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _OWN_PACKAGES:
            return
        try:
            sys.modules[module.__name__] = importlib.import_module(_stand_in(module.__name__))
        except ModuleNotFoundError as error:
            # `from ryu.app import x` would swallow that kind, and our message with it.
            raise ImportError(str(error)) from None


def _apps_of(module: ModuleType) -> list[Any]:
    return [
        found
        for _, found in inspect.getmembers(module, inspect.isclass)
        if issubclass(found, app_manager.OSKenApp) and found.__module__ == module.__name__
    ]


def _app_in(path: Path) -> Any:
    found = _apps_of(user_code.run(path))
    if not found:
        raise BadInput(f"{path}: it defines no subclass of OSKenApp or RyuApp")
    app = next(app for app in found if not set(app.__subclasses__()) & set(found))
    if app.OFP_VERSIONS is not None and ofp.OFP_VERSION not in app.OFP_VERSIONS:
        raise BadInput(f"{path}: {app.__name__}.OFP_VERSIONS lacks OpenFlow 1.3, the only one here")
    return app


def load(paths: Sequence[Path]) -> list[tuple[type, dict[str, object]]]:
    """The app of each file and those that it needs, each with the contexts that it asks for."""
    logging.getLogger(app_manager.__name__).setLevel(logging.WARNING)
    threads.install()
    if paths:
        discovery.install()
    sys.meta_path.insert(0, _RyuAsOsKen())
    app_manager.RyuApp, exception.RyuException = app_manager.OSKenApp, exception.OSKenException
    manager = app_manager.AppManager.get_instance()
    apps = [_app_in(path) for path in paths]
    for api, service in _SERVICES.items():
        if api in sys.modules:
            apps += _apps_of(importlib.import_module(service))
    for app in apps:  # grows as it goes
        manager.contexts_cls.update(app.context_iteritems())
        needed = [c for c in app._CONTEXTS.values() if issubclass(c, app_manager.OSKenApp)]
        for service in sorted(set(get_dependent_services(app)) - {_OUR_PLACE}):
            needed += _apps_of(importlib.import_module(service))
        apps += [new for new in dict.fromkeys(needed) if new not in apps]
    # Apps declare their options as they are imported, so this must come after.
    flags = ["--observe-links"] if "observe_links" in cfg.CONF else []
    cfg.CONF(args=flags, default_config_files=[], default_config_dirs=[])
    contexts = manager.create_contexts()
    # By name, since a file that is both listed and imported by another app is loaded twice.
    started = {context.__name__ for context in manager.contexts_cls.values()}
    return [(app, contexts) for app in apps if app.__name__ not in started]


def rest_interface() -> Any:
    """The WSGIApplication that the loaded apps share, if they have one."""
    contexts = app_manager.AppManager.get_instance().contexts.values()
    return next((each for each in contexts if type(each).__module__ == _WSGI), None)


def check(paths: Sequence[Path]) -> None:
    """Raise Misplaced unless these apps load and can be made. Starts and writes nothing."""
    with contextlib.suppress(dry_run.Unfinished):  # An app may train a model as it starts.
        dry_run.call(lambda run: _try(run, paths), _CHECK_LIMIT_S)


def _try(run: dry_run.DryRun[None], paths: Sequence[Path]) -> None:
    skipped: list[str] = []
    run.on_skip = skipped.append
    try:
        for app, contexts in load(paths):
            with user_code.blamed(Path(inspect.getfile(app))):
                app_manager.AppManager.get_instance().instantiate(app, **contexts)
    except Exception as error:
        # What the dry run kept from an app is no fault of the app's.
        cause = error.__context__ if isinstance(error, BadInput) else error
        if not (isinstance(cause, PermissionError) or (skipped and isinstance(cause, OSError))):
            raise
