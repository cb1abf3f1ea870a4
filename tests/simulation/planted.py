"""Faults that the simulator must find. Each takes out one step on which safety rests."""

import inspect
import pkgutil
import textwrap
from typing import NamedTuple


class Planted(NamedTuple):
    """The text `old` in a function's source becomes `new`."""

    function: str
    old: str
    new: str
    scenario: str
    symptom: str  # a regular expression
    is_rare: bool = False  # It takes more seeds than the others.

    def plant(self):
        function = inspect.unwrap(pkgutil.resolve_name(self.function))
        source = textwrap.dedent(inspect.getsource(function))
        assert self.old in source, f"{self.function} has changed, so plant this fault anew"
        source = "from __future__ import annotations\n" + source.replace(self.old, self.new)
        (code,) = filter(inspect.iscode, compile(source, self.function, "exec").co_consts)
        function.__code__ = code


_LOST = "neither the old model nor the new one loads|does not load"
_WRONG = f"mixture|came back|never in place|{_LOST}"
_UNCONDITIONAL_SWAP = (
    "tfio.io.write.writer:compare_and_swap",
    '"w" if expected else "x", replaces=expected, is_new=not expected',
    "",
)

PLANTED = {
    # Single files.
    "blind retries": Planted(
        "tfio_plugins.objects.commits:_Attempts._attempt",
        "    # On S3",
        "    if self._expected:\n        return self._send(None)\n    # On S3",
        "Files",
        "carried out twice|after it had returned|lost what|deleted a later",
    ),
    "updates overwrite": Planted(
        "tfio.io.write.raw:RawUpdater._open_writer",
        "replaces=self._replaces",
        "",
        "Files",
        "lost what the file held",
    ),
    "the state file is overwritten": Planted(
        *_UNCONDITIONAL_SWAP,
        "StateFile",
        "an entry was lost",
    ),
    "Ctrl-C stops no other thread": Planted(
        "tfio.io.runtime.jobs:Job.stop",
        "_may_send = False",
        "_may_send = True",
        "Saves",
        "after Ctrl-C",
        is_rare=True,
    ),
    # Replacing by one write of the index.
    "clean-up ignores that the index may have landed": Planted(
        "tfio.writing.replacement:Replacement.abandon",
        "not self._may_be_live",
        "True",
        "Saves",
        _LOST,
    ),
    "the index is written unconditionally": Planted(
        *_UNCONDITIONAL_SWAP,
        "Saves",
        _WRONG + "|old shards",
    ),
    "shards' names are used again": Planted(
        "tfio.writing.replacement:Replacement.shard_names",
        "range(start, end)",
        "range(needed, end)",
        "LateDeletes",
        _WRONG,
    ),
    # Creating.
    "markers are not written last": Planted(
        "tfio.versions.new_version:_upload",
        "if numbers.marker_among([name])",
        "if not numbers.marker_among([name])",
        "Publishers",
        "marked complete",
    ),
    "claims overwrite": Planted(
        "tfio.versions.new_version:_create",
        ', "x"',
        "",
        "Publishers",
        "overwritten|two publishers share",
    ),
    "the store copies whatever the source has become": Planted(
        "tfio.versions.new_version:_copy_on_server",
        "files.copy_content(source, written, target)",
        "return not files.copy(source, target)",
        "Publishers",
        "marked complete",
    ),
    # Pruning.
    "prune does not look for a rollback": Planted(
        "tfio.versions.pruning.base:_mark",
        "    if not is_on:",
        "    is_on = True\n    if not is_on:",
        "Operators",
        "named as current",
    ),
    "prune takes every upload for abandoned": Planted(
        "tfio.versions.pruning.base:_is_idle",
        "return 0 < latest",
        "return True or 0 < latest",
        "Operators",
        "in progress|torn",
    ),
    "prune claims no number": Planted(
        "tfio.versions.numbers:reserve", "if not files", "if False and files", "Operators", "claim"
    ),
    "checkpoints stay in the state file": Planted(
        "tfio.writing.state_file:forget",
        "not dropped or _swap",
        "True or _swap",
        "Training",
        "state file names",
    ),
    "a killed prune's checkpoints are forgotten": Planted(
        "tfio.versions.pruning.checkpoints:_remove",
        "if name in outdated)",
        "if False)",
        "Training",
        "later prune leaves",
    ),
    "the mirror ignores its key": Planted(
        "tfio.versions.mirror.follow:Mirror.__init__",
        "if public_key is None",
        "if True",
        "SignedMirrors",
        "not signed|wrong version",
    ),
    # Replacing through a journal.
    "the target is not checked under the lock": Planted(
        "tfio.writing.commit:_Write._check",
        ", self._check_target",
        "",
        "Windows",
        _WRONG,
    ),
    "moves are unconditional": Planted(
        "tfio.writing.switch:_move",
        ", exclusive=old is None, replaces=old",
        "",
        "Windows",
        "mixture",
    ),
    "clean-up ignores a committed journal": Planted(
        "tfio.writing.commit:_Write._discard", "held.release()", "True", "Windows", _LOST
    ),
    "cp -n takes no lock": Planted(
        "tfio.writing.plan:plan_additions",
        "if model.members for",
        "if False for",
        "Windows",
        "mixture",
    ),
    "a plan trusts its listing": Planted(
        "tfio.writing.plan:_Planner.plan", "_shards, live)", "_shards, [])", "Windows", "old shards"
    ),
    "a failed save removes a copy's shards": Planted(
        "tfio.writing.replacement:Replacement._discard",
        "switch.finish_pending(self._folder)",
        "",
        "Windows",
        _LOST,
    ),
    "the sources are not checked": Planted(
        "tfio.writing.commit:_Write._check_sources",
        "    watched =",
        "    return\n    watched =",
        "Readers",
        _WRONG,
        is_rare=True,
    ),
    "the journal is committed unconditionally": Planted(
        "tfio.writing.lock:_put",
        "compare_and_swap(journal.uri, replaces, journal.encode())",
        "(file := Writer(journal.uri), file.append(journal.encode()), file.close())",
        "Model",
        _WRONG,
    ),
    "the old markers stay during the switch": Planted(
        "tfio.writing.switch:_withdraw", "in journal.withdraw", "in ()", "Model", _WRONG
    ),
    "markers move with the other files": Planted(
        "tfio.writing.switch:finish", "in journal.move", "in [journal.staged]", "Model", _WRONG
    ),
    "a helper withdraws the new markers": Planted(
        "tfio.writing.switch:_withdraw_if_unstarted",
        "not files.stat_if_visible(witness)",
        "False",
        "Recovery",
        _WRONG,
    ),
    "the journal goes before the files move": Planted(
        "tfio.writing.switch:finish",
        "move = partial(",
        "run_all(remove, remains.result()[1]); move = partial(",
        "Model",
        _LOST,
    ),
    "a writer does not finish the last one's journal": Planted(
        "tfio.writing.commit:settled_listing",
        "sorted(listing.journals)",
        "()",
        "Recovery",
        _WRONG + "|later",
    ),
    # Reading and swapping.
    "readers ignore the journal": Planted(
        "tfio.tensors.layouts.journal:pending", "if journal.committed", "if False", "Model", _LOST
    ),
    "readers never confirm": Planted(
        "tfio.tensors.pins:confirm", "not holds", "False", "Readers", "mixture"
    ),
    "a fetch is not confirmed": Planted(
        "tfio.tools.fetch.pinned:fetch",
        "require_unchanged, *checks",
        "*checks",
        "Windows",
        "mixture",
    ),
    "the mirror downloads in place": Planted(
        "tfio.versions.mirror.folder:Folder.staging",
        "self._fresh_path(_STAGED)",
        "self.path / name",
        "Mirrors",
        "partial version",
    ),
}
