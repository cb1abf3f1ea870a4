"""A child process inherits locks that are held and threads that are gone, so state starts anew."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

T = TypeVar("T")
_PACKAGES = ("tfio", "tfio_plugins")
_LONGEST_IMPORT_SECONDS = 10.0  # The import may itself be waiting for the thread that forks.


class _Forkable(Protocol):
    def after_fork(self) -> None: ...


# By identity: owners that are equal must each be reset.
_OWNERS: weakref.WeakValueDictionary[int, _Forkable] = weakref.WeakValueDictionary()


def reset_after_fork(owner: _Forkable) -> None:
    """Have `owner.after_fork()` called in every forked child, for as long as `owner` lives.

    If it raises, Python prints the error, and the other owners are reset all the same.
    """
    _OWNERS[id(owner)] = owner


def _reset_owners() -> None:
    with contextlib.ExitStack() as resets:  # It runs every callback, whatever the others raise.
        for owner in reversed(list(_OWNERS.values())):
            resets.callback(lambda each: each.after_fork(), owner)


_INHERITED: list[object] = []  # Kept alive, since their finalisers may use a parent's connections.


class PerProcess(Generic[T]):
    """A value that each process makes for itself on first use, such as a lock or a connection.

    A forked child neither uses nor closes its parent's.

    Example:
        connection = PerProcess(lambda: connect(address))
        connection.get().send(request)
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._lock = make, threading.RLock()
        self._made: list[T] = []
        reset_after_fork(self)

    def get(self) -> T:
        """Return this process's value. Of threads that race, one makes it."""
        if not (made := self._made):
            with self._lock:
                if not made:
                    made.append(self._make())
        return made[0]

    def after_fork(self) -> None:
        """Set the parent's value aside. tfio calls this in a forked child."""
        _INHERITED.extend(self._made)
        self._lock, self._made = threading.RLock(), []


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """As in Python 3.12. In 3.11 all instances share a lock, which a child may inherit held."""

        def __get__(self, instance: Any, _owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def modules_on_stack(frame: FrameType | None) -> Iterator[str]:
    """The module of `frame` and of each of its callers, innermost first."""
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def _imports_for_tfio(frame: FrameType) -> bool:
    modules = modules_on_stack(frame)
    # The first test consumes the stack as far as the import, which leaves its callers.
    is_importing = any(name.startswith("importlib._bootstrap") for name in modules)
    return is_importing and any(name.partition(".")[0] in _PACKAGES for name in modules)


def _is_importing_elsewhere() -> bool:
    # In Python 3.11, a collection that starts within `f_back` lets that frame's thread run on,
    # and the frame that it then returns is freed memory.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
        frames.pop(threading.get_ident(), None)
        return any(map(_imports_for_tfio, frames.values()))
    finally:
        if was_collecting:
            gc.enable()


def _wait_for_imports() -> None:
    """tfio and its libraries import on first use, and a child would inherit the lock held."""
    give_up_at = time.monotonic() + _LONGEST_IMPORT_SECONDS
    while time.monotonic() < give_up_at and _is_importing_elsewhere():
        time.sleep(0.002)


os.register_at_fork(before=_wait_for_imports, after_in_child=_reset_owners)
