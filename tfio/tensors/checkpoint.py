"""Reading checkpoints, in any format that has a layout."""

from __future__ import annotations

import difflib
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from tfio.core.errors import Error, InvalidArgumentError, NotFoundError
from tfio.core.fork import cached_property
from tfio.core.uri import PathArg, hide_secrets
from tfio.formats import dtypes, object_graph
from tfio.formats.entry import tensor_error
from tfio.io.places import pinned
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.tensors import frameworks, streaming
from tfio.tensors.archives.archive import Archive
from tfio.tensors.frameworks import Tensor
from tfio.tensors.layouts.base import Match
from tfio.tensors.locate import locate
from tfio.tensors.probes import errors_name
from tfio.tensors.published import checking
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """What a checkpoint's index says of one tensor.

    Attributes:
        dtype: TensorFlow's name for the element type, such as "float32" or "string".
        shape: The size of each axis.
        nbytes: Its size as stored.
    """

    dtype: str
    shape: tuple[int, ...]
    nbytes: int


class Checkpoint:
    """One version of a checkpoint, from `open_checkpoint`. It is thread-safe, and pickles.

    Its reads raise `NotFoundError` for an unknown name or a missing shard, `DataLossError` for
    damage, and `AbortedError` once the checkpoint has been replaced and the old values are gone.
    """

    def __init__(self, source: TensorSource, verify: bool = True, framework: str = "numpy") -> None:
        self._source = source
        self._verify = verify
        self._framework = framework

    def __repr__(self) -> str:
        return f"<tfio.Checkpoint {hide_secrets(self.uri)!r}, {len(self._source.entries)} tensors>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._verify, self._framework)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the files now, rather than when this object is collected."""
        self._source.close()

    @property
    def uri(self) -> str:
        """The prefix or file that the location was resolved to."""
        return self._source.uri

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that a file keeps about itself, as a safetensors header does. Often empty."""
        return MappingProxyType(dict(self._source.metadata))

    @cached_property
    def tensors(self) -> Mapping[str, TensorInfo]:
        """Every tensor's dtype, shape and size, in the order of their names."""
        info = functools.cache(TensorInfo)
        entries = self._source.entries.items()
        return MappingProxyType({name: info(e.dtype, e.shape, e.size) for name, e in entries})

    def read(self, name: str, index: Any = None) -> Tensor:
        """Read the tensor `name`, or just the part of it that `index` selects.

        The result is what NumPy gives for `index`: integers, slices with any step, lists or arrays
        of integers, masks, `...` and None. A list means rows, and a tuple means axes. A bad index
        raises `InvalidArgumentError` or `OutOfRangeError` before anything is fetched.

        Only the selected rows or columns are fetched, with any gaps of up to 128 KiB between them.
        Lists on several axes read every combination of their positions. Strings, `.npz` arrays and
        the pieces of a V1 tensor are fetched whole.

        The part is verified if tfio saved or published the model, which widens the fetch to whole
        blocks. TensorFlow's checksums cover no less than a tensor, so its tensors are fetched whole
        and verified if the part has some of every row, or needs nearly all the bytes anyway.

            rows = checkpoint.read("embedding", [7, 100_000])
            sample = checkpoint.read("embedding", numpy.s_[::1000, :16])
        """
        return self.read_many({name: index})[name]

    def read_many(
        self, names: Iterable[str] | Mapping[str, Any] | None = None
    ) -> dict[str, Tensor]:
        """Read several tensors in parallel, and return them by name.

        By default all are read, except variants and resources, which can't be arrays. A mapping
        gives each name an index as `read` takes it, or None for the whole tensor.

            part = checkpoint.read_many({"kernel": numpy.s_[:, 512:1024], "bias": None})
        """
        chosen, indexes = self._resolve_names(names), _indexes_in(names)
        arrays = (
            self._read_parts(chosen, indexes)
            if indexes
            else self._source.read(chosen, self._verify)
        )
        arrays = {name: arrays[name] for name in chosen}
        return frameworks.convert(arrays, self._framework)

    def _read_parts(self, names: list[str], indexes: Mapping[str, Any]) -> dict[str, Array]:
        from tfio.formats.arrays import numpy_dtype  # These import NumPy; listing does without.
        from tfio.tensors import boxes, indexing

        wanted: dict[str, Box | None] = dict.fromkeys(names)
        arrays, selections = {}, {}
        for name, index in indexes.items():
            entry = self._source.entries[name]
            try:
                dtype = numpy_dtype(entry.dtype)
                box, selections[name] = indexing.split(index, entry.shape)
            except Error as error:
                raise tensor_error(name, error, self.uri) from None
            if (shape := boxes.shape_of(box)) == entry.shape:
                continue
            if all(shape):
                wanted[name] = box
            else:
                arrays[name] = boxes.empty(shape, dtype)
                del wanted[name]
        arrays |= self._source.read_boxes(wanted, self._verify)
        for name, selection in selections.items():
            arrays[name] = indexing.apply(arrays.pop(name), selection)
        return arrays

    def stream(self, names: Iterable[str] | None = None) -> Iterator[tuple[str, Tensor]]:
        """Yield (name, array) pairs, holding at most the largest tensor plus `transfer_bytes`.

        They come in the order of `names`, and by default in the order stored.
        """
        if _indexes_in(names):
            problem = "stream reads whole tensors; give it names, or give the indexes to read_many"
            raise InvalidArgumentError(problem, self.uri)
        chosen = self._resolve_names(names)
        if names is None:
            entries = self._source.entries
            chosen.sort(key=lambda name: (entries[name].shard, entries[name].offset))
        pairs = streaming.stream(self._source.for_one_pass(), chosen, self._verify)
        return frameworks.convert_each(pairs, self._framework)

    def object_graph(self) -> tuple[object_graph.ObjectNode, ...] | None:
        """The saved objects, the root first; or None for a name-based checkpoint."""
        entry = self._source.entries.get(object_graph.KEY)
        if entry is None or (entry.dtype, entry.shape) != ("string", ()):
            return None
        with errors_name(self.uri):
            return object_graph.decode(self.read(object_graph.KEY).item())

    def _resolve_names(self, names: Iterable[str] | None) -> list[str]:
        entries = self._source.entries
        if names is None:
            chosen = [name for name, entry in entries.items() if entry.dtype not in dtypes.OPAQUE]
            if skipped := len(entries) - len(chosen):
                where = hide_secrets(self.uri)
                _log.info("%r: leaving out %d entries with no array form", where, skipped)
            return chosen
        if isinstance(names, str):
            raise InvalidArgumentError(f"expected a list of names, such as [{names!r}]", self.uri)
        chosen = list(dict.fromkeys(names))
        for name in chosen:
            if name not in entries:
                raise NotFoundError(f"no tensor is named {name!r}{self._hint(name)}", self.uri)
        return chosen

    def _hint(self, name: object) -> str:
        known = list(self._source.entries)
        close = [key for key in known if key.startswith(f"{name}/")][:3]
        close = close or difflib.get_close_matches(str(name), known[:2000])
        return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""


def _indexes_in(names: object) -> dict[str, Any]:
    """The indexes that a mapping gives. `Checkpoint.tensors` is a mapping that only names."""
    pairs = names.items() if isinstance(names, Mapping) else ()
    return {name: at for name, at in pairs if at is not None and not isinstance(at, TensorInfo)}


def open_checkpoint(uri: PathArg, *, verify: bool = True, framework: str = "numpy") -> Checkpoint:
    """Read a checkpoint's index, and return a `Checkpoint` that fetches tensors on demand.

    `uri`, `verify` and `framework` are as for `load_checkpoint`, and so are the errors.

        with tfio.open_checkpoint("s3://bucket/run") as checkpoint:
            shapes = {name: info.shape for name, info in checkpoint.tensors.items()}
    """
    frameworks.require(framework)
    with checking(uri := pinned(uri), enabled=verify):
        return Checkpoint(locate(uri).open(), verify, framework)


def load_checkpoint(
    uri: PathArg,
    *,
    verify: bool = True,
    progress: ProgressCallback | None = None,
    mmap: bool = False,
    framework: str = "numpy",
) -> dict[str, Tensor]:
    """Read all of a checkpoint's tensors in parallel, and return them by name.

    `uri` is a checkpoint's prefix, any of its files, its folder, a SavedModel, or a file in
    another format that tfio reads. Strings become object arrays of bytes. Entries that can't be
    arrays, such as a saved iterator, are left out. `verify=False` skips the tensors' checksums,
    and a published version's manifest. `progress(done, total)` is called with counts of bytes.

    They are NumPy arrays, or with `framework="torch"` or `"jax"` that framework's tensors, which
    on the CPU use the memory that was read into. What it can't hold exactly stays a NumPy array:
    strings, types that it lacks, and in JAX 64-bit types unless `jax_enable_x64` is set.

    With `mmap=True` the arrays are read-only and may be unaligned. They are views of a local file
    or of the disk cache, so processes share one copy; without either, they are private copies.
    A mapped local file must not be rewritten in place. PyTorch has no read-only tensors, so it
    always gets copies, as JAX does of unaligned ones.

    Raises `NotFoundError` if there is no checkpoint or a file of it is missing,
    `InvalidArgumentError` if `uri` could mean several, `DataLossError` for damage, and
    `AbortedError` if it is replaced during the load.

        arrays = tfio.load_checkpoint("s3://bucket/run/ckpt-1")
    """
    frameworks.require(framework)
    with checking(uri := pinned(uri), enabled=verify):
        match = locate(uri, for_loading=True)
        if verify and _checksum_archive(match):
            match = locate(uri, for_loading=True)  # Its files were opened with no checksums.
        is_plain = progress is None and not mmap
        if is_plain and (loaded := match.layout.load(match, verify)) is not None:
            return frameworks.convert(loaded, framework)
        source = match.open()
    with Checkpoint(source, verify) as checkpoint:
        source.mapped = mmap
        arrays = (
            checkpoint.read_many()
            if progress is None
            else _read_with_progress(checkpoint, progress)
        )
    if mmap:  # Copies too, so that a program behaves the same wherever its model is.
        for array in arrays.values():
            array.flags.writeable = False
    return frameworks.convert(arrays, framework)


def _checksum_archive(match: Match) -> bool:
    """Get checksums for weights that have none and lie in a plain tar. Say if any are new."""
    archive = match.probes.archive
    lacks_checksums = match.kind in ("safetensors", "keras") and not match.uri.endswith(".keras")
    if not (lacks_checksums and isinstance(archive, Archive)):
        return False
    if match.kind == "safetensors" and not match.open().files_without_checksums():
        return False
    return archive.checksum_members()


def _read_with_progress(checkpoint: Checkpoint, progress: ProgressCallback) -> dict[str, Array]:
    entries = checkpoint._source.entries
    counter, names, arrays = Progress(progress), checkpoint._resolve_names(None), {}
    counter.expect(sum(entries[name].size for name in names))
    for name, array in checkpoint.stream():
        arrays[name] = array
        counter.advance(entries[name].size)
    return {name: arrays[name] for name in names}
