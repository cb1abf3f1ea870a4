"""What people use today. Each function does its imports, and returns the work to be timed."""

import http.client
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from benchmarks.workloads import SHARD, large_module
from tests.support.servers import BUCKET, s3_client

Work = Callable[[], object]
_RANGE = 16 << 20


def _boto3() -> Any:
    return s3_client(os.environ["AWS_ENDPOINT_URL"], os.environ.get("AWS_CA_BUNDLE"))


def _in_ranges(size: Callable[[], int], fill: Callable[[int, memoryview], object]) -> Work:
    """One object into one array: 32 threads, 16 MiB ranges, no parsing and no checksums."""

    def work() -> object:
        target = memoryview(np.empty(size(), np.uint8))
        with ThreadPoolExecutor(32) as pool:
            starts = range(0, len(target), _RANGE)
            list(pool.map(lambda at: fill(at, target[at : at + _RANGE]), starts))
        return target

    return work


def bare_pyarrow(key: str = SHARD) -> Work:
    from pyarrow.fs import S3FileSystem

    store = S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
        region="us-east-1",
    )
    local = threading.local()

    def fill(offset: int, target: memoryview) -> None:
        if not hasattr(local, "file"):
            local.file = store.open_input_file(f"{BUCKET}/{key}")
        local.file.seek(offset)
        assert local.file.readinto(target) == len(target)

    return _in_ranges(lambda: store.get_file_info(f"{BUCKET}/{key}").size, fill)


def bare_http_client() -> Work:
    client = _boto3()
    url = urlsplit(client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": SHARD}))
    context = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))
    local = threading.local()

    def fill(offset: int, target: memoryview) -> None:
        if not hasattr(local, "connection"):
            local.connection = (
                http.client.HTTPSConnection(url.netloc, context=context)
                if url.scheme == "https"
                else http.client.HTTPConnection(url.netloc)
            )
        wanted = {"Range": f"bytes={offset}-{offset + len(target) - 1}"}
        local.connection.request("GET", f"{url.path}?{url.query}", headers=wanted)
        assert local.connection.getresponse().readinto(target) == len(target)

    return _in_ranges(lambda: client.head_object(Bucket=BUCKET, Key=SHARD)["ContentLength"], fill)


def bare_obstore() -> Work:
    from obstore.store import S3Store

    os.environ["SSL_CERT_FILE"] = (
        os.environ.get("AWS_CA_BUNDLE") or ssl.get_default_verify_paths()[0]
    )
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    store = S3Store(BUCKET, endpoint=endpoint, client_options={"allow_http": True})

    def fill(offset: int, target: memoryview) -> None:
        piece = store.get_range(SHARD, start=offset, length=len(target))
        np.copyto(np.asarray(target), np.frombuffer(piece, np.uint8))

    return _in_ranges(lambda: store.head(SHARD)["size"], fill)


def _bare_fsspec(filesystem: Any, path: str) -> Work:
    def fill(offset: int, target: memoryview) -> None:
        target[:] = filesystem.cat_file(path, start=offset, end=offset + len(target))

    return _in_ranges(lambda: filesystem.size(path), fill)


def bare_s3fs() -> Work:
    import s3fs

    filesystem = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": 32})
    filesystem.connect()
    return _bare_fsspec(filesystem, f"{BUCKET}/{SHARD}")


def bare_gcsfs() -> Work:
    import gcsfs

    return _bare_fsspec(
        gcsfs.GCSFileSystem(token="anon"), f"{BUCKET}/medium/ckpt.data-00000-of-00001"
    )


def runai_streamer() -> Work:
    os.environ["RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING"] = "0"
    from runai_model_streamer import SafetensorsStreamer

    def work() -> object:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(f"s3://{BUCKET}/safetensors/model.safetensors")
            return {name: tensor.clone() for name, tensor in streamer.get_tensors()}

    return work


def tensorflow_reader(prefix: str) -> Work:
    import tensorflow as tf

    def work() -> object:
        reader = tf.train.load_checkpoint(prefix)
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}

    return work


def started_tensorflow() -> Any:
    import tensorflow as tf

    tf.constant(0).numpy()
    return tf


def _after_download(workload: str, use: Callable[[str], object]) -> Work:
    client, folder = _boto3(), tempfile.TemporaryDirectory()

    def work() -> object:
        for item in client.list_objects_v2(Bucket=BUCKET, Prefix=f"{workload}/")["Contents"]:
            path = Path(folder.name, item["Key"])
            if not item["Key"].endswith("/"):
                path.parent.mkdir(parents=True, exist_ok=True)
                client.download_file(BUCKET, item["Key"], str(path))
        return use(f"{folder.name}/{workload}")

    return work


def download_then_read() -> Work:
    started_tensorflow()
    return _after_download("large", lambda at: tensorflow_reader(f"{at}/variables/variables")())


def download_then_load() -> Work:
    return _after_download("large", started_tensorflow().saved_model.load)


def download_then_load_keras() -> Work:
    import keras

    started_tensorflow()
    return _after_download("keras", lambda at: keras.saving.load_model(f"{at}/model.keras"))


def count_records(tf: Any, uri: str) -> int:
    return int(tf.data.TFRecordDataset(uri).reduce(0, lambda count, _: count + 1))


def download_then_count_records() -> Work:
    tf = started_tensorflow()
    return _after_download("records", lambda at: count_records(tf, f"{at}/data.tfrecord"))


def iterate_dataset(path: str) -> Work:
    tf = started_tensorflow()
    return lambda: sum(len(record.numpy()) for record in tf.data.TFRecordDataset(path))


def prepare_scratch(prefix: str) -> None:
    """For a "new" prefix, remove the last run's checkpoint. An "existing" one is left in place."""
    if prefix == "new":
        client = _boto3()
        for item in client.list_objects_v2(Bucket=BUCKET, Prefix="scratch/").get("Contents", []):
            client.delete_object(Bucket=BUCKET, Key=item["Key"])


def save_then_upload(prefix: str) -> Work:
    prepare_scratch(prefix)
    checkpoint = started_tensorflow().train.Checkpoint(model=large_module())
    client, folder = _boto3(), tempfile.TemporaryDirectory()

    def work() -> None:
        checkpoint.save(f"{folder.name}/ckpt")
        for path in sorted(Path(folder.name).iterdir()):
            client.upload_file(str(path), BUCKET, f"scratch/{path.name}")

    return work


def command(name: str, *arguments: str) -> Work:
    program = Path(sys.executable).with_name(name)
    return lambda: subprocess.run([program, *arguments], check=True, capture_output=True)


def saved_model_cli(folder: str) -> Work:
    return command("saved_model_cli", "show", "--dir", folder, "--all")
