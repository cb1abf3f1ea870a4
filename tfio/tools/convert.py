"""`convert`: finds out what the source is, and hands it to the converter for that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from tfio.core.errors import DataLossError, InvalidArgumentError, NotFoundError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import file_types
from tfio.io.places import as_file
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.records import sets
from tfio.tensors.layouts.base import Match
from tfio.tensors.published import checking
from tfio.tools import filters, narrowing, targets
from tfio.tools.contents import identify, uris_of
from tfio.tools.conversion import Conversion
from tfio.tools.convert_tensors import convert_tensors
from tfio.writing.suffixes import is_prefix

if TYPE_CHECKING:
    from tfio.tools.parquet import ParquetSet


def convert(
    source: sets.Paths,
    target: PathArg,
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    no_optimizer_slots: bool = False,
    short_names: bool = False,
    variable_names: bool = False,
    dtype: object = None,
    progress: ProgressCallback | None = None,
) -> Conversion:
    """Write a model, record files or Parquet in the format that `target`'s name says.

    For a model, `target` is `NAME.safetensors`, `NAME.npz` or a checkpoint's prefix. Tensors are
    streamed; strings and variants that the format can't hold are reported in `skipped`. The target
    replaces an earlier one, sharded or not; a failure leaves that as it was.

    Values change only with `dtype`: float32, float16, bfloat16 or a signed float8 type, given by a
    name such as "bf16" or as a framework's dtype. Floating-point tensors that are at least as wide
    are rounded to it, to the nearest value and with ties to even. All others stay as they are. A
    value that would become infinite or NaN raises `InvalidArgumentError`.

    `include` and `exclude` are names or wildcard patterns, tried on full and short names; and on
    variable names too if they match neither, or with `variable_names`.
    `no_optimizer_slots` leaves out an optimizer's moments. `short_names` drops
    `/.ATTRIBUTES/VARIABLE_VALUE` where names stay unique. `variable_names` takes the names that
    `inspect` shows beside the keys, such as `sequential/hidden/kernel` for `variables/0`, and short
    names where those are missing or clash. `progress(done, total)` is called with counts of bytes.
    Safetensors metadata is kept in a safetensors target; any other logs a warning.

    A safetensors target needs its checksums first. Unless the source's index has them, a local
    source is read twice. From a remote one, the target gets only those that the index has, and
    none if `dtype` changes a tensor.

    Examples, from any files that `read_records` takes, go to `NAME.parquet` with the columns of
    `read_examples`. They are read twice if a feature first appears after the first row group.
    Parquet files or folders go to a record file as in `write_examples`, with a feature for each
    `key=value` folder. Records of any kind go to one too, unchanged. That is named `NAME.tfrecord`
    or has no extension, and `.gz` or `.zlib` after it compresses it. `include` and `exclude` then
    choose features, and the other options for tensors are refused.

    Raises `NotFoundError` for a pattern that matches nothing, and `InvalidArgumentError` if the
    target is the source, names another format, or would be empty or lack a tensor of numbers.

        tfio.convert("s3://bucket/model", "model.safetensors", short_names=True)
        tfio.convert("s3://bucket/train@8", "train.parquet", exclude="image/*")
    """
    uris, spelled = uris_of(source), as_uri(target)
    target = as_file(spelled)
    include, exclude = filters.as_patterns(include or ()), filters.as_patterns(exclude)
    narrow_to = None if dtype is None else narrowing.target_dtype(dtype)
    if narrow_to and not (form := targets.target_named(target)).holds_dtype(narrow_to):
        raise InvalidArgumentError(f"{narrow_to} can't be written to {form.name}", target)
    for_tensors = {
        "no_optimizer_slots": no_optimizer_slots,
        "short_names": short_names,
        "variable_names": variable_names,
    }
    with Progress(progress) as counter:
        with checking(uris[0]):
            found = _find(uris, target)
            if isinstance(found, Match):
                form, opened = targets.target_for(target), found.open()
        if isinstance(found, Match):
            done = convert_tensors(
                opened,
                found.kind,
                target,
                form,
                counter,
                include,
                exclude,
                narrow_to,
                **for_tensors,
            )
        else:
            from tfio.tools.convert_records import convert_records  # A model needs no pyarrow.

            data_form = targets.data_target_for(target)
            options = {**for_tensors, "dtype": narrow_to}
            if given := [name for name, is_set in options.items() if is_set]:
                raise InvalidArgumentError(f"{given[0]} is for models, and this is none", found.uri)
            done = convert_records(found, target, data_form, include, exclude, counter)
    return done if target == spelled else replace(done, uri=spelled)


def _find(uris: list[str], target: str) -> Match | sets.RecordSet | ParquetSet:
    try:
        return identify(uris, models=False)
    except (DataLossError, NotFoundError) as error:
        if not targets.data_target_named(target):
            raise
        if error.message == str(file_types.EMPTY) and error.uri in uris:  # It holds no records.
            return sets.find(uris)
        from tfio.tools import parquet

        if found := parquet.find(uris):
            return found
        if isinstance(error, NotFoundError) and not is_prefix(target):
            sets.find(uris)  # No model was meant, and this says what is missing.
        raise
