"""Decoded values against real TensorFlow's, and against protobuf's where TensorFlow refuses."""

import collections
import contextlib

import numpy
import pytest

import tfio
from tests.bridge.process import TensorFlowProcess
from tests.decoder.encoded import DTYPES, NAMES, Writer, field
from tests.formats.matrix import stride
from tests.support import corpus

RECORDS = range(0, 1500, stride(10))


@pytest.fixture(scope="module")
def with_tensorflow():
    def call(function, *arguments):
        return process.plain(lambda: function(__import__("tensorflow"), *arguments))

    with contextlib.closing(TensorFlowProcess(forked=True)) as process:
        yield call


def exact(values):
    """Nested lists in which NaNs are equal if their bits are, and -0.0 is not 0.0."""
    if isinstance(values, numpy.ndarray) and values.dtype != object:
        return (values.view("uint32") if values.dtype == "float32" else values).tolist()
    if isinstance(values, numpy.floating | numpy.integer):
        return exact(numpy.asarray(values))
    if isinstance(values, numpy.ndarray | list):
        return [exact(value) for value in values]
    return [] if values is None else values  # TensorFlow has no null.


def ours(records, columns):
    tfio.parse_examples(records, columns).validate(full=True)
    arrays = tfio.parse_examples(records, columns, as_numpy=True)
    return {name: exact(array) for name, array in arrays.items()}


def theirs(tf, parsed):
    return {
        name: exact((value.values if isinstance(value, tf.SparseTensor) else value).numpy())
        for name, value in parsed.items()
    }


def refusals(tf):
    """TensorFlow's error may quote the record, which Python then fails to decode."""
    return tf.errors.InvalidArgumentError, UnicodeDecodeError


def ragged(tf, names):
    return {name: tf.io.RaggedFeature(tf.as_dtype(DTYPES[kind])) for name, kind in names.items()}


def compare_lists(tf):
    writer, records, singles = Writer(1, 0.03, ambiguous=True), [], []
    specs = {name: tf.io.VarLenFeature(tf.as_dtype(DTYPES[kind])) for name, kind in NAMES.items()}
    for record in (writer.example() for _ in RECORDS):
        with contextlib.suppress(*refusals(tf)):
            singles.append(theirs(tf, tf.io.parse_single_example(record, specs)))
            records.append(record)
    expected = theirs(tf, tf.io.parse_example(records, ragged(tf, NAMES)))
    for name in NAMES:
        # Where a name comes again with no kind, only `parse_single_example` keeps the earlier.
        for record, single, row in zip(records, singles, expected[name], strict=True):
            assert single[name] == row or (row == [] and record.count(field(1, name.encode())) > 1)
    for columns in (None, list(NAMES), specs, ragged(tf, NAMES)):
        assert ours(records, columns) == expected
    return len(records)


def test_lists_are_those_of_parse_example(with_tensorflow):
    assert len(RECORDS) / 4 < with_tensorflow(compare_lists) < len(RECORDS)


def compare_dense(tf):
    writer, outcomes = Writer(2, 0.04, ambiguous=True, counts=(0, 1, *[4] * 8)), []
    fillers = {"string": b"none\0", "float32": -0.5, "int64": -7}
    for _ in range(4 * len(RECORDS)):
        record, (name, kind) = writer.example(), writer.chance.choice(list(NAMES.items()))
        dtype = tf.as_dtype(DTYPES[kind])
        shape = writer.chance.choice([(), (4,), (2, 2), (1, 4, 1), (2,), (0,)])
        default = numpy.full(shape, None, object)
        default.fill(fillers[dtype.name])
        specs = [tf.io.FixedLenFeature(shape, dtype, given) for given in (None, default.tolist())]
        if 0 not in shape:
            specs.append(tf.io.FixedLenSequenceFeature(shape, dtype, allow_missing=True))
        spec = writer.chance.choice(specs)
        try:
            expected = theirs(tf, tf.io.parse_example([record], {name: spec}))
        except refusals(tf) as error:
            reason = str(error).lower()
            if "is required" in reason or "values size" in reason or "not a multiple" in reason:
                with contextlib.suppress(tfio.InvalidArgumentError):
                    ours([record], {name: spec})
                    outcomes.append(f"accepted {record} as {name}: {spec}: {reason}")
                outcomes.append("refused")
        else:
            assert ours([record], {name: spec}) == expected, (record, name, spec)
            outcomes.append("equal")
    return collections.Counter(outcomes)


def test_shapes_and_defaults_are_those_of_parse_example(with_tensorflow):
    outcomes = with_tensorflow(compare_dense)
    assert set(outcomes) == {"equal", "refused"} and min(outcomes.values()) > len(RECORDS) / 4


def compare_sequences(tf):
    writer, compared = Writer(3, 0.01, counts=(2,) * 9 + (0, 1)), collections.Counter()
    for record in (writer.sequence_example() for _ in RECORDS):
        name, kind = writer.chance.choice(list(NAMES.items()))
        lists = ragged(tf, {name: kind})
        dense = {name: tf.io.FixedLenSequenceFeature([2], lists[name].dtype, allow_missing=True)}
        for shape, specs in [(None, lists), ((2,), dense)]:
            try:
                context, steps, _ = tf.io.parse_sequence_example([record], lists, specs)
            except refusals(tf):
                continue
            declared = {name: tfio.Feature(DTYPES[kind], shape, sequence=True)}
            expected = steps[name].numpy() if shape else [[s.numpy() for s in steps[name][0]]]
            assert ours([record], declared) == {name: exact(expected)}, (record, name)
            assert ours([record], {name: (DTYPES[kind], None)}) == theirs(tf, context)
            compared[shape] += 1
    return compared


def test_feature_lists_are_those_of_parse_sequence_example(with_tensorflow):
    compared = with_tensorflow(compare_sequences)
    assert min(compared[None], compared[2,]) > len(RECORDS) / 5


def by_protobuf(tf, record):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return kind and list(getattr(feature, kind).value)

    message = tf.train.SequenceExample.FromString(record)
    row = {name: values(feature) for name, feature in message.context.feature.items()}
    for name, steps in message.feature_lists.feature_list.items():
        row[name + "#steps"] = [values(step) or [] for step in steps.feature]
    return row


def compare_with_protobuf(tf):
    writer = Writer(4, 0.2)
    records = [writer.sequence_example() for _ in RECORDS]
    (batch := tfio.parse_examples(records)).validate(full=True)
    for record, row in zip(records, batch.to_pylist(), strict=True):
        expected = by_protobuf(tf, record)
        assert repr(row) == repr({name: expected.get(name) for name in row}), record
    return batch.num_columns


def test_unknown_fields_at_any_level_and_keys_after_values(with_tensorflow):
    assert with_tensorflow(compare_with_protobuf) == 2 * len(NAMES)


def compare_file(tf, path, compression):
    records = [record.numpy() for record in tf.data.TFRecordDataset(path, compression)]
    (batch,) = tfio.read_examples(path, batch_size=len(records))
    batch.validate(full=True)
    kinds, context, lists = {"binary": 1, "float": 2, "int64": 3}, {}, {}
    for column in batch.schema:
        inner = column.type.value_type
        part = lists if hasattr(inner, "value_type") else context
        part[column.name] = kinds[str(getattr(inner, "value_type", inner))]
    names = {name.removesuffix("#steps") for record in records for name in by_protobuf(tf, record)}
    assert names == set(batch.schema.names)
    parsed = tf.io.parse_sequence_example(records, ragged(tf, context), ragged(tf, lists))
    for name, value in (parsed[0] | parsed[1]).items():
        assert [row or [] for row in batch[name].to_pylist()] == value.to_list(), name
    return batch.num_rows


@pytest.mark.parametrize(
    "name",
    [
        "agents_trajectories",
        pytest.param("tfx_sequence_examples_gzip", marks=pytest.mark.integration),
    ],
)
def test_the_corpus(with_tensorflow, name):
    path, expected = corpus.target(name, corpus.folder(name)), corpus.expected(name)["records"]
    assert with_tensorflow(compare_file, path, expected["compression"]) == expected["count"]
