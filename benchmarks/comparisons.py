"""What is compared with what, and over which link."""

from dataclasses import dataclass, field

from benchmarks.link import BYTES_PER_SECOND, EVEN, NARROW, UNEVEN, Link
from benchmarks.workloads import RECORD_BYTES, RECORD_COUNT


@dataclass(frozen=True)
class Comparison:
    """A job is "module.function argument…", where {data} is the folder of the workloads.

    A peer that is named in `peer_links` runs over that link instead of `link`.
    """

    name: str
    title: str
    workloads: list[str]
    ours: str
    peers: dict[str, str | float]  # The first is the baseline. A number is a time that is known.
    target: float | None = None
    server: str | None = "http"
    link: Link = EVEN
    peer_links: dict[str, Link] = field(default_factory=dict, kw_only=True)
    charted: bool = field(default=False, kw_only=True)
    shows_bytes: bool = field(default=False, kw_only=True)  # fetched, beside the time
    ratio_of: str = field(default="seconds", kw_only=True)
    # Freed just before each run. The default is a model, and its copy in the page cache.
    warm_megabytes: int = field(default=3000, kw_only=True)

    @property
    def shown(self) -> str:
        """Which time the table has."""
        return "seconds" if self.ratio_of == "bytes_read" else self.ratio_of


_LARGE_URI = "s3://bucket/large/variables/variables"
_LARGE = f"ours.load_checkpoint {_LARGE_URI}"
_BARE: dict[str, str | float] = {"bare transfer (pyarrow)": "peers.bare_pyarrow"}
_PYARROW_AND_OBSTORE = _BARE | {"bare transfer (obstore)": "peers.bare_obstore"}
_CLIENTS = _BARE | {
    "bare transfer (http.client)": "peers.bare_http_client",
    "bare transfer (obstore)": "peers.bare_obstore",
    "bare transfer (s3fs)": "peers.bare_s3fs",
    "boto3 download, then `tf.train.load_checkpoint`": "peers.download_then_read",
}
_DOWNLOAD: dict[str, str | float] = {
    "boto3 download, then a local load": "peers.download_then_load"
}
_KERAS = "s3://bucket/keras/model.keras"
_BRIDGE_LOAD = "ours.bridge_load s3://bucket/large"
_MODEL = "s3://bucket/large"
_EXAMPLES = "{data}/examples/data.tfrecord"
_UNCACHED: dict[str, str | float] = {"tfio, one load with no cache": _LARGE}
_LOCAL: dict[str, str | float] = {"the same from local disk": "disk_cache.local_load {data}/large"}
_DISK_CACHE = [
    (
        "cold",
        "`load_checkpoint`, cold disk cache",
        f"cold_load {_MODEL}/variables/variables",
        _UNCACHED,
        1.5,
    ),
    ("warm", "The same, warm", f"warm_load {_MODEL}/variables/variables", _UNCACHED, None),
    ("eight", "Eight cold processes", f"workers {_MODEL} copy", _UNCACHED, None),
    ("mmap", "The same, with `mmap=True`", f"workers {_MODEL} mmap", _UNCACHED, None),
    ("bridge", "`tf.saved_model.load`, warm", f"warm_bridge_load {_MODEL} later", _LOCAL, 1.2),
    ("restart", "The same, at the first restart", f"warm_bridge_load {_MODEL} first", _LOCAL, 1.3),
]


def _uneven(name: str, title: str, job: str, others: dict[str, str | float]) -> Comparison:
    even = "tfio, the even link"
    peers = {even: job, **others}
    return Comparison(name, title, ["large"], job, peers, 1.6, link=UNEVEN, peer_links={even: EVEN})


def _ten_times(name: str, title: str, job: str, small: str, large: str) -> Comparison:
    peers: dict[str, str | float] = {"tfio, a tenth of the size": job.format(small)}
    return Comparison(name, title, [small, large], job.format(large), peers, 10)


COMPARISONS = [
    Comparison("s3", "`load_checkpoint`, S3", ["large"], _LARGE, _CLIENTS, 0.85, charted=True),
    Comparison(
        "s3-tls",
        "`load_checkpoint`, S3, TLS",
        ["large"],
        _LARGE,
        _CLIENTS,
        0.95,
        "tls",
        charted=True,
    ),
    Comparison(
        "safetensors",
        "`load_checkpoint`, safetensors, S3",
        ["safetensors"],
        "ours.load_checkpoint s3://bucket/safetensors/model.safetensors",
        {"Run:ai Model Streamer": "peers.runai_streamer"},
        0.5,
        charted=True,
    ),
    Comparison(
        "keras",
        "`load_checkpoint`, `.keras`, S3",
        ["large", "keras"],
        f"ours.load_keras {_KERAS}",
        {"tfio, the SavedModel": _LARGE},
        1.5,
    ),
    Comparison(
        "keras-list",
        "Listing its 240 tensors",
        ["keras"],
        f"ours.list_keras {_KERAS}",
        {"the time allowed": 2.5},
        1.0,
        shows_bytes=True,
    ),
    Comparison(
        "bridge-load",
        "`tf.saved_model.load`, S3",
        ["large"],
        _BRIDGE_LOAD,
        _DOWNLOAD,
        0.5,
        charted=True,
    ),
    Comparison(
        "keras-load",
        "`keras.saving.load_model`, S3",
        ["keras"],
        f"ours.load_keras_model {_KERAS}",
        {"boto3 download, then a local load": "peers.download_then_load_keras"},
        0.8,
        warm_megabytes=4000,
    ),
    *(
        Comparison(
            f"cache-{name}",
            title,
            ["large"],
            f"disk_cache.{job}",
            peers,
            target,
            shows_bytes=name == "warm",
        )
        for name, title, job, peers, target in _DISK_CACHE
    ),
    Comparison(
        "bridge-save",
        "`tf.train.Checkpoint.save`, S3",
        ["large"],
        "ours.bridge_save new",
        {"a local save, then boto3 upload": "peers.save_then_upload new"},
        1.0,
        charted=True,
    ),
    Comparison(
        "bridge-overwrite",
        "The same, over an existing checkpoint",
        ["large"],
        "ours.bridge_save existing",
        {"a local save, then boto3 upload": "peers.save_then_upload existing"},
        1.0,
    ),
    Comparison(
        "save",
        "`save_checkpoint`, S3",
        [],
        "saves.checkpoint",
        {
            "bare multipart upload (http.client)": "saves.bare_http_client",
            "bare multipart upload (obstore)": "saves.bare_obstore",
        },
        1.1,
    ),
    *(
        Comparison(
            f"save-shards{name}",
            f"{title} in 16 MiB shards, S3",
            [],
            f"saves.{job} 16MiB",
            {"tfio, one shard": f"saves.{job}"},
            1.5,
        )
        for name, title, job in [
            ("", "`save_checkpoint`", "checkpoint"),
            ("-pairs", "`save_checkpoint` of pairs", "checkpoint_from_pairs"),
            ("-safetensors", "`save_safetensors`", "safetensors"),
        ]
    ),
    Comparison(
        "save-uneven",
        "`save_checkpoint`, S3, uneven link",
        [],
        "saves.checkpoint",
        {"tfio, the even link": "saves.checkpoint", "obstore": "saves.bare_obstore"},
        1.6,
        link=UNEVEN,
        peer_links={"tfio, the even link": EVEN},
    ),
    Comparison(
        "bridge-records",
        "`TFRecordDataset`, 1 GB, S3",
        ["records"],
        "ours.bridge_records s3://bucket/records/data.tfrecord",
        {
            "one connection at the link's rate": RECORD_BYTES * RECORD_COUNT / BYTES_PER_SECOND,
            "boto3 download, then a local read": "peers.download_then_count_records",
        },
        0.2,
    ),
    Comparison(
        "mirror",
        "`tfio mirror`, S3 to local disk",
        ["versions"],
        "serving.mirror s3://bucket/versions",
        {"kserve-storage": "serving.kserve_storage s3://bucket/versions/1"},
        0.7,
    ),
    Comparison(
        "mirror-update",
        "`tfio mirror`, after a change of 4 kB",
        ["published"],
        "serving.mirror_update s3://bucket/published",
        {"tfio, into an empty folder": "serving.mirror s3://bucket/published"},
        0.02,
        shows_bytes=True,
        ratio_of="bytes_read",
    ),
    *(
        Comparison(
            f"manifest{suffix}",
            f"`load_checkpoint`, published {title}, S3",
            [plain, f"published{suffix}"],
            f"ours.load_checkpoint s3://bucket/published{suffix}/1/{name}",
            {"tfio, with no manifest": f"ours.load_checkpoint s3://bucket/{plain}/{name}"},
            1.05,
        )
        for suffix, title, plain, name in [
            ("", "checkpoint", "large", "variables/variables"),
            ("-safetensors", "safetensors", "safetensors", "model.safetensors"),
        ]
    ),
    Comparison(
        "signed",
        "`load_checkpoint` through `verified`, S3",
        ["published"],
        "serving.signed_load s3://bucket/published/1",
        {
            "boto3 download, `model-signing`, then `tf.train.load_checkpoint`": (
                "serving.download_verify_and_read published/1"
            )
        },
        0.5,
    ),
    Comparison(
        "disk",
        "`load_checkpoint`, local disk",
        ["large"],
        "ours.load_checkpoint {data}/large/variables/variables",
        {"`tf.train.load_checkpoint`": "peers.tensorflow_reader {data}/large/variables/variables"},
        0.75,
        server=None,
        charted=True,
    ),
    Comparison(
        "disk-many",
        "20,000 small tensors, local disk",
        ["many"],
        "ours.load_checkpoint {data}/many/ckpt",
        {"`tf.train.load_checkpoint`": "peers.tensorflow_reader {data}/many/ckpt"},
        0.1,
        server=None,
        warm_megabytes=1000,
        charted=True,
    ),
    Comparison(
        "disk-records",
        "`read_records`, 1 GB, local disk",
        ["records"],
        "ours.read_records {data}/records/data.tfrecord",
        {"iterating `TFRecordDataset`": "peers.iterate_dataset {data}/records/data.tfrecord"},
        1.0,
        server=None,
        warm_megabytes=1000,
    ),
    Comparison(
        "examples",
        "`read_examples`, 200,000 of 40 features, processor time",
        ["examples"],
        f"examples.read {_EXAMPLES}",
        {
            "`TFRecordDataset` and batched `parse_example`": f"examples.tensorflow {_EXAMPLES}",
            "`parse_example` alone, from memory": f"examples.tensorflow_in_memory {_EXAMPLES}",
            "tfx-bsl's decoder alone, from memory": f"examples.tfx_bsl_in_memory {_EXAMPLES}",
            "`tfrecord`, scaled from a fortieth": f"examples.tfrecord {_EXAMPLES}",
        },
        0.5,
        server=None,
        ratio_of="processor_seconds",
        warm_megabytes=500,
    ),
    Comparison(
        "examples-threads",
        "`read_examples`, eight passes on two threads",
        ["examples"],
        f"examples.read_on_threads {_EXAMPLES} 2",
        {"tfio, one thread": f"examples.read_on_threads {_EXAMPLES} 1"},
        0.6,
        server=None,
        warm_megabytes=500,
    ),
    Comparison(
        "examples-s3",
        "`read_examples`, 1 GB of images, S3",
        ["images"],
        "examples.read s3://bucket/images/data.tfrecord",
        {"bare transfer (pyarrow)": "peers.bare_pyarrow images/data.tfrecord"},
        1.1,
        warm_megabytes=1500,
    ),
    Comparison(
        "inspect",
        "`tfio inspect`, whole process",
        ["large"],
        "ours.inspect {data}/large",
        {"`saved_model_cli show`": "peers.saved_model_cli {data}/large"},
        0.1,
        server=None,
        warm_megabytes=1000,
    ),
    *(
        Comparison(
            f"{name}-{delay}ms",
            f"{title}, {delay} ms",
            ["large"],
            job,
            peers,
            0.5 if job == _BRIDGE_LOAD and delay == 100 else None,
            link=Link(delay),
        )
        for delay in (5, 100)
        for name, title, job, peers in [
            ("s3", "`load_checkpoint`, S3", _LARGE, _BARE),
            ("bridge-load", "`tf.saved_model.load`, S3", _BRIDGE_LOAD, _DOWNLOAD),
        ]
    ),
    _uneven("s3-uneven", "`load_checkpoint`, uneven link", _LARGE, _PYARROW_AND_OBSTORE),
    _uneven("bridge-load-uneven", "`tf.saved_model.load`, uneven link", _BRIDGE_LOAD, {}),
    Comparison(
        "s3-narrow",
        "`load_checkpoint`, narrow link",
        ["large"],
        _LARGE,
        {"tfio, a `concurrency` of 32": f"ours.load_with_concurrency {_LARGE_URI} 32", **_BARE},
        0.5,
        link=NARROW,
    ),
    *(
        Comparison(
            f"processor-{server}",
            f"GIL time for a GB of `load_checkpoint`, {server.upper()}",
            ["large"],
            f"processor.load_checkpoint {_LARGE_URI}",
            {"the time allowed": 0.07},
            1.0,
            server,
            ratio_of="gil_seconds_per_gb",
        )
        for server in ("http", "tls")
    ),
    Comparison(
        "gcs",
        "`load_checkpoint`, 232 MB, GCS emulator",
        ["medium"],
        "ours.load_checkpoint gs://bucket/medium/ckpt",
        {"bare transfer (gcsfs)": "peers.bare_gcsfs"},
        server="gcs",
    ),
    _ten_times(
        "scale-bytes",
        "`stream`, 10.4 GB, S3",
        "ours.stream_checkpoint s3://bucket/{}/ckpt",
        *("stream-1", "stream-10"),
    ),
    _ten_times(
        "scale-tensors",
        "200,000 small tensors, S3",
        "ours.load_checkpoint s3://bucket/{}/ckpt",
        *("many", "many-10"),
    ),
    _ten_times(
        "scale-keys",
        "`listdir`, 100,000 keys, S3",
        "ours.listdir s3://bucket/{}",
        "keys-1",
        "keys-10",
    ),
]
