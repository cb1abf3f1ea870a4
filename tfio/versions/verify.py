"""`verify`: a model against its manifest or signature, and against its format's own checksums."""

from __future__ import annotations

from tfio.core import uri as uris
from tfio.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfio.formats.errors import LimitError
from tfio.io.read.blocks import AlteredError, expecting
from tfio.io.runtime import one_pass
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.records import sets
from tfio.tensors import published
from tfio.tensors.layouts.saved_model import GRAPH_FILES
from tfio.tensors.probes import split_query
from tfio.tensors.published import Manifests, Published
from tfio.tools.contents import uris_of
from tfio.tools.verify import Problem, Verification, verify_formats
from tfio.versions import numbers
from tfio.versions.audit import (
    Audit,
    audit_of_part,
    audit_of_signed,
    audit_of_version,
    empty_report,
    with_problems,
)
from tfio.versions.signing.keys import Keys, public_keys
from tfio.versions.signing.view import find_signature


def verify(
    uri: sets.Paths,
    public_key: Keys | None = None,
    finite: bool = False,
    *,
    progress: ProgressCallback | None = None,
) -> Verification:
    """Read all of a model, checkpoint or set of record files, and report all the damage.

    In a model's folder, every other model and record file is checked too. Of a training folder,
    only the latest checkpoint is. Record files are named as for `read_records`, and a missing
    shard is a problem. A published version, or a copy of one, must also match its manifest: a file
    that was changed, lost or added is a problem.

    With `public_key`, which is as for `verified`, the folder must be signed by one of those keys,
    and match its signature. It may then hold any format.

    With `finite`, a tensor that holds NaN or infinity is a problem too, and weights that tfio
    can't read are an error whatever covers them. Graphs' constants and records don't count.

    The report has `ok` and `problems`, and is true if it is ok. `progress(done, total)` is called
    with counts of bytes.

    Whatever prevents an answer is raised: `NotFoundError` if nothing is there, a refusal, an
    outage, `DataLossError` for an empty file or a format that tfio does not read, and
    `AbortedError` for a model that is replaced meanwhile.

        assert tfio.verify("s3://bucket/model").ok
    """
    given = uris_of(uri)
    keys = None if public_key is None else public_keys(public_key)
    if keys and len(given) != 1:
        raise InvalidArgumentError("a signature covers one folder; name just that")
    with Progress(progress) as counter, one_pass.reading():
        source = _folder_if_graph(given[0]) if len(given) == 1 else ""
        try:
            audit = audit_of_signed(*find_signature(source, keys)) if keys else _audit_at(source)
        except LimitError:
            raise
        except DataLossError as error:
            problem = Problem(error.uri or source, None, error.message)
            if keys:
                return with_problems(empty_report(source), [problem])
            return with_problems(_formats_if_known([source], counter, finite), [problem])
        if audit is None:
            return verify_formats(given, counter, finite)
        with expecting(audit):
            report = _formats_if_known(
                [audit.prefix_uri or source], counter, finite, audit.is_whole
            )
        return audit.complete(report, counter)


def _folder_if_graph(uri: str) -> str:
    return uris.parent(uri) if uris.basename(uri) in GRAPH_FILES else uri


def _formats_if_known(
    given: list[str], progress: Progress, finite: bool, lenient: bool = True
) -> Verification:
    """Files that are all checked by other means may be in any format, or none."""
    try:
        return verify_formats(given, progress, finite)
    except (DataLossError, NotFoundError, InvalidArgumentError, UnimplementedError):
        if finite or not lenient:
            raise
    return empty_report(given[0])


def _audit_at(uri: str) -> Audit | None:
    """For the folder at `uri` if it has a manifest, or else the version that `uri` lies in."""
    if not uri or split_query(uri)[1] or uris.scheme_of(uri) == published.VERIFIED:
        return None
    folder, above = uris.as_folder(uri), Manifests(published.versions_around(uris.parent(uri)))
    if (own := Published(folder)).file:
        return audit_of_version(own)
    try:
        numbers.refuse_lost_manifest(folder)
    except AlteredError:  # It may have been completed only now.
        if (own := Published(folder)).file:
            return audit_of_version(own)
        raise
    return audit_of_part(found, uri) if (found := above.found) else None
