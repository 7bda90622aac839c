"""Making imports of flash-attn and FlashMLA give attnjit's stand-ins."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterator
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from attnjit._native import UsageError

# A package's modules keep their names within it. FlashAttention-3 also installs its module in a package of its own.
_PACKAGE_OF_VERSION_3 = "flash_attn_3"
_MODULES = ("flash_attn", "flash_attn_interface", _PACKAGE_OF_VERSION_3, "flash_mla")
# Libraries ask for these distributions' versions, to learn whether they are installed and which arguments they take.
_DISTRIBUTIONS = {
    "flash-attn": ("2.8.3", "flash_attn"),
    "flash-attn-3": ("3.0.0", "flash_attn_3\nflash_attn_interface"),
    "flash-attn-4": ("4.0.0", "flash_attn"),
    "flash-mla": ("1.0.0", "flash_mla"),
}


def replace_flash_attn() -> None:
    """Makes later imports of flash-attn 2, 3 and 4 and of FlashMLA give attnjit's stand-ins, for this process."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    for name in _MODULES:
        if name in sys.modules:
            raise UsageError(f"{name} has already been imported; call replace_flash_attn before anything imports it")
    sys.meta_path.insert(0, _Finder())


class _Alias(Loader):
    def __init__(self, ours: str) -> None:
        self._ours = ours

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._ours)


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        version, modules = _DISTRIBUTIONS[name]
        self._files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "top_level.txt": modules,
        }

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _MODULES:
            return None
        if name == _PACKAGE_OF_VERSION_3:
            return ModuleSpec(name, None, is_package=True)
        ours = "attnjit." + name.removeprefix(f"{_PACKAGE_OF_VERSION_3}.")
        found = importlib.util.find_spec(ours)
        return found and ModuleSpec(name, _Alias(ours), is_package=found.submodule_search_locations is not None)

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        wanted = context and context.name and re.sub(r"[-_.]+", "-", context.name.lower())
        return (_Distribution(name) for name in _DISTRIBUTIONS if wanted in (None, name))
