"""Gives the client the very files of the full package, so that the two can be installed in any order."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SameSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        if (here / "PKG-INFO").exists():  # An sdist has them laid out already.
            build_data["force_include"][str(here / "trackrecord")] = "trackrecord"
            return
        project = tomllib.loads((here.parent / "pyproject.toml").read_text("utf-8"))
        for package, folder in project["tool"]["setuptools"]["package-dir"].items():
            build_data["force_include"][str(here.parent / folder)] = package.replace(".", "/")
