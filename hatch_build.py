"""Adds the compiled modules to a wheel. Where they cannot be made, the wheel is pure Python."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))

from brokerlab import compiled
from brokerlab.compiled.build import build
from brokerlab.formats.errors import CannotRun


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """An editable install is left to scripts/setup. Only Linux runs listeners."""
        self._temporary = tempfile.TemporaryDirectory()
        if version == "editable" or sys.platform != "linux" or not compiled.is_wanted():
            return
        binaries = compiled.FOLDER
        if not compiled.is_current():
            try:
                build(binaries := Path(self._temporary.name))
            except CannotRun as error:
                self.app.display_warning(str(error))
                return
        place = compiled.FOLDER.relative_to(compiled.PACKAGE.parent)
        build_data["force_include"][str(binaries)] = str(place)
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()
