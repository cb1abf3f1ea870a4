"""Everything that a filesystem plugin needs. docs/plugins.md is the guide."""

import importlib
from typing import TYPE_CHECKING

from tfio.core.checksum import Checksum
from tfio.core.fork import PerProcess, reset_after_fork
from tfio.core.interface import (
    ABI_VERSION,
    API_VERSION,
    Capability,
    Entry,
    Filesystem,
    MemoryRegion,
    Plugin,
    RandomAccessFile,
    Scheme,
    Stat,
    WritableFile,
)
from tfio.core.options import MUST_BE_ABSENT
from tfio.core.settings import HOST_SETTINGS, Setting, parse_flag
from tfio.io.layers.bucket import bucket_for, current_concurrency
from tfio.io.layers.deadline import delay_retry, extend_deadline, time_left
from tfio.io.layers.hedge import repeatable
from tfio.io.layers.retry import report_progress, report_throttling, retry
from tfio.io.layers.stall import Transfer
from tfio.io.read.running_checksum import verify_stream
from tfio.io.runtime.buffers import borrow, try_borrow
from tfio.io.runtime.clock import Clock
from tfio.io.runtime.collector import is_collecting
from tfio.io.runtime.context import Context, clock, current_context
from tfio.io.runtime.pool import Task, run_all, submit
from tfio.io.runtime.stats import count_transfer
from tfio.io.write.locks import lock_by_listing
from tfio.native.loader import plugin_from_library

if TYPE_CHECKING:
    from tfio.tensors.archives.tar import Tar
    from tfio.tensors.views import open_through
else:
    _MODULE_OF = {"Tar": "tfio.tensors.archives.tar", "open_through": "tfio.tensors.views"}

    def __getattr__(name):  # Few plugins need these, and every program loads this module.
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tfio.plugin' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)


__all__ = [
    "ABI_VERSION",
    "API_VERSION",
    "HOST_SETTINGS",
    "MUST_BE_ABSENT",
    "Capability",
    "Checksum",
    "Clock",
    "Context",
    "Entry",
    "Filesystem",
    "MemoryRegion",
    "PerProcess",
    "Plugin",
    "RandomAccessFile",
    "Scheme",
    "Setting",
    "Stat",
    "Tar",
    "Task",
    "Transfer",
    "WritableFile",
    "borrow",
    "bucket_for",
    "clock",
    "count_transfer",
    "current_concurrency",
    "current_context",
    "delay_retry",
    "extend_deadline",
    "is_collecting",
    "lock_by_listing",
    "open_through",
    "parse_flag",
    "plugin_from_library",
    "repeatable",
    "report_progress",
    "report_throttling",
    "reset_after_fork",
    "retry",
    "run_all",
    "submit",
    "time_left",
    "try_borrow",
    "verify_stream",
]
