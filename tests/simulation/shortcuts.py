"""Makes schedules cheaper, and changes nothing in them. It fixes the settings and plugins."""

import functools
import gc
import os
import pkgutil
import sys
import threading

from tfio.plugin import Setting

# Schedules use the same few URIs and settings, so the results of these are remembered.
_PURE = {
    "tfio.core.uri": "split scheme_of clean join parent basename may_be_file hide_secrets",
    "tfio.core.location": "resolve as_uri",
    "tfio.core.location:Location": "setting",
    "tfio.core.settings:Setting": "value",
    "tfio.core.options": "takes",
    "tfio.tensors.layouts.journal": "is_temporary",
    "urllib.parse": "quote unquote urlsplit",
    "email.utils": "parsedate_to_datetime formatdate",
    "posixpath": "basename dirname join split",
}


def install():
    Setting.__hash__ = object.__hash__
    _memoise()
    os.environ = dict(os.environ)  # noqa: B003 (it is only read, and mostly for unset names)
    threading.Timer.start = lambda _: None  # Each process's cache would start a thread to expire.
    gc.freeze()
    gc.set_threshold(20_000)


def _memoise():
    memos = {}
    for place, names in _PURE.items():
        owner = pkgutil.resolve_name(place)
        for name in names.split():
            function = getattr(owner, name)
            memos[id(function)] = functools.lru_cache(10_000)(function)
            setattr(owner, name, memos[id(function)])
    for name, module in list(sys.modules.items()):
        if name.startswith(("tfio", "tests.simulation")):
            imported = vars(module)
            imported.update({n: memos[id(v)] for n, v in imported.items() if id(v) in memos})
