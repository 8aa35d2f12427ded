"""Sparing a node the modules that our libraries import and it does not use."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_replacing = threading.Lock()


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute == "__path__":  # Every `from name import ...` asks for this.
            raise AttributeError(attribute)
        return getattr(_load(self.__name__), attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        setattr(_load(self.__name__), attribute, value)


def _load(name: str) -> ModuleType:
    _remove_stand_in(name)
    return importlib.import_module(name)


def _remove_stand_in(name: str) -> None:
    with _replacing:
        if name in sys.modules and isinstance(sys.modules[name], _StandIn | None):
            del sys.modules[name]


def defer(name: str, **attributes: object) -> None:
    """A module is loaded on first use of anything but `attributes`. For a package, see `deferring`.

    importlib's LazyLoader would not do, since a second `import name` sets it off.
    """
    stand_in = _StandIn(name)
    vars(stand_in).update(attributes, __spec__=importlib.util.find_spec(name))
    module = sys.modules.setdefault(name, stand_in)
    package, _, child = name.rpartition(".")
    if package:
        setattr(sys.modules[package], child, module)


@contextmanager
def deferring(package: str, *functions: str) -> Iterator[None]:
    """Only for imports within this, which can also take `functions` without loading it.

    If the stand-in stayed, `import package.part` would run that part twice, doubling its classes.
    """

    def later(function: str) -> Callable[..., Any]:
        return lambda *args, **options: getattr(_load(package), function)(*args, **options)

    def path() -> Iterator[str]:
        yield from _load(package).__path__

    defer(package, __path__=path(), **{function: later(function) for function in functions})
    try:
        yield
    finally:
        _remove_stand_in(package)


@contextmanager
def withheld(name: str) -> Iterator[None]:
    """Within this, it seems not to be installed."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        _remove_stand_in(name)
