"""Sparing a node the modules that our libraries import and it does not use."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_replacing = threading.Lock()


def _later(name: str, function: str) -> Callable[..., Any]:
    return lambda *args, **options: _load(name, function)(*args, **options)


def _load(name: str, attribute: str) -> Any:
    _remove_stand_in(name)
    return getattr(importlib.import_module(name), attribute)


class _StandIn(ModuleType):
    def __init__(self, name: str, *functions: str) -> None:
        super().__init__(name)
        vars(self).update({function: _later(name, function) for function in functions})


class _Deferred(_StandIn):
    def __getattr__(self, attribute: str) -> Any:
        # Every `from name import ...` asks for this, which only a package has.
        if attribute == "__path__" and not (
            self.__spec__ and self.__spec__.parent == self.__name__
        ):
            raise AttributeError(attribute)
        return _load(self.__name__, attribute)


def _remove_stand_in(name: str) -> None:
    with _replacing:
        if name in sys.modules and isinstance(sys.modules[name], _StandIn | None):
            del sys.modules[name]


def defer(name: str, *functions: str, **attributes: object) -> None:
    """It is loaded on first use of anything but `attributes`, or on a call to one of `functions`.

    importlib's LazyLoader would not do, since a second `import name` sets it off.
    """
    stand_in = _Deferred(name, *functions)
    vars(stand_in).update(attributes, __spec__=importlib.util.find_spec(name))
    module = sys.modules.setdefault(name, stand_in)
    package, _, child = name.rpartition(".")
    if package:
        setattr(sys.modules[package], child, module)


@contextmanager
def withheld(name: str, *functions: str) -> Iterator[None]:
    """Within this, it seems not to be installed, or else to have only those functions."""
    sys.modules.setdefault(name, _StandIn(name, *functions) if functions else None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        _remove_stand_in(name)
