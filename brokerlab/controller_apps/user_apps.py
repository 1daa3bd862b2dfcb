"""Loading a user's os-ken app, or one written for Ryu, from which os-ken was forked."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from os_ken import exception
from os_ken.base import app_manager
from os_ken.controller.handler import get_dependent_services

from brokerlab.formats.errors import BadInput


class _RyuAsOsKen(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `import ryu.x` with the very module `os_ken.x`, so that events keep one class."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "ryu":
            return None
        if importlib.util.find_spec(name.replace("ryu", "os_ken", 1)) is None:
            raise ModuleNotFoundError(f"os-ken, which stands in for Ryu, has no {name}", name=name)
        return importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.replace("ryu", "os_ken", 1))


def _apps_of(module: ModuleType) -> list[type]:
    return [
        found
        for _, found in inspect.getmembers(module, inspect.isclass)
        if issubclass(found, app_manager.OSKenApp) and found.__module__ == module.__name__
    ]


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"user_app_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise BadInput(f"{path}: an app is a file that ends in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise BadInput(f"{path}: {type(error).__name__}: {error}") from None
    return module


def load(paths: Iterable[Path]) -> Iterator[tuple[type, dict[str, object]]]:
    """The app of each file and those that it needs, each with the contexts that it asks for."""
    sys.meta_path.insert(0, _RyuAsOsKen())
    app_manager.RyuApp, exception.RyuException = app_manager.OSKenApp, exception.OSKenException
    manager = app_manager.AppManager.get_instance()
    apps: list[type] = []
    for path in paths:
        if not (found := _apps_of(_import(path))):
            raise BadInput(f"{path}: it defines no subclass of OSKenApp or RyuApp")
        apps.append(found[0])
    for app in apps:  # grows as it goes
        manager.contexts_cls.update(app.context_iteritems())  # type: ignore[attr-defined]
        for service in set(get_dependent_services(app)) - {"os_ken.controller.ofp_handler"}:
            apps += [new for new in _apps_of(importlib.import_module(service)) if new not in apps]
    contexts = manager.create_contexts()
    yield from ((app, contexts) for app in apps if app not in manager.contexts_cls.values())
