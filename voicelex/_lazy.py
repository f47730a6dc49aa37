"""Lazy package exports, which defer importing a submodule until one of its names is accessed."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def create_lazy_getattr(package: str, submodules: Mapping[str, str]) -> Callable[[str], Any]:
    """Create a module-level `__getattr__` (PEP 562) that imports exported names on demand.

    Args:
        package: The package's `__name__`.
        submodules: Maps each exported name to the submodule that defines it, relative to `package`.
    """

    def get_attribute(name: str) -> Any:
        if name not in submodules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{submodules[name]}"), name)

    return get_attribute
