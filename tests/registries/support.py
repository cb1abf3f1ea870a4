"""Debian's registry on loopback, and the real tools that push to it."""

import contextlib
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow
import safetensors.numpy

from tests.support import needs, servers

OCI = "application/vnd.oci.image"
MANIFEST, INDEX = f"{OCI}.manifest.v1+json", f"{OCI}.index.v1+json"
TITLE = "org.opencontainers.image.title"
COMPRESS = {
    "tar": bytes,
    "tar+gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "tar+zstd": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@contextlib.contextmanager
def registry(storage, **sections):
    """Gives its host. Registries that share `storage` serve the same models."""
    program, port = needs.program("docker-registry"), servers.free_port()
    config = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(config | sections, file)
        file.flush()
        with servers.running([program, "serve", file.name], port):
            yield f"127.0.0.1:{port}"


def port_of(host):
    return int(host.rpartition(":")[2])


def run(program, *arguments, **options):
    command = [needs.program(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def new_name():
    return f"team/{uuid.uuid4().hex}/ranker:7"


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def push_folder(host, folder, *arguments, name=None):
    """With `oras`. Without `arguments`, each file is a layer. Gives the repository and tag."""
    files = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    name = name or new_name()
    run("oras", "push", "--plain-http", f"{host}/{name}", *(arguments or files), cwd=folder)
    return name


def push_files(host, files, *arguments, name=None):
    with tempfile.TemporaryDirectory() as folder:
        return push_folder(host, write_files(Path(folder), files), *arguments, name=name)


def push_modelpack(host, files, form, domain="cncf"):
    layers = files if form == "raw" else {n: tar({n: data}, form) for n, data in files.items()}
    notes = {name: {f"org.{domain}.model.filepath": name} for name in files}
    blobs = {f"layer{number}": data for number, data in enumerate(layers.values())}
    kind = f"application/vnd.{domain}.model"
    extra = {"notes": json.dumps(dict(zip(blobs, notes.values(), strict=True))).encode()}
    arguments = [f"{blob}:{kind}.weight.v1.{form}" for blob in blobs]
    arguments += ["--annotation-file", "notes", "--config", f"config:{kind}.config.v1+json"]
    return push_files(host, blobs | extra | {"config": b"{}"}, *arguments)


def link(target, kind=tarfile.SYMTYPE):
    return kind, target


def tar(members, form="tar"):
    """A member is bytes, None for a folder, or a `link`."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                info.type, info.linkname = content or (tarfile.DIRTYPE, "")
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return COMPRESS[form](packed.getvalue())


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Layout:
    """An OCI layout, as a builder of images leaves it."""

    def __init__(self, folder):
        self.folder = write_files(folder, {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'})

    def blob(self, kind, content, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = digest_of(content)
        write_files(self.folder, {f"blobs/{digest.replace(':', '/')}": content})
        return {"mediaType": kind, "digest": digest, "size": len(content), **more}

    def image(self, layers, form="tar+gzip", architecture="amd64", **more):
        plain, platform = list(map(tar, layers)), {"os": "linux", "architecture": architecture}
        root = {"type": "layers", "diff_ids": list(map(digest_of, plain))}
        config = self.blob(f"{OCI}.config.v1+json", platform | {"rootfs": root})
        blobs = [self.blob(f"{OCI}.layer.v1.{form}", COMPRESS[form](one), **more) for one in plain]
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": blobs}
        return self.blob(MANIFEST, manifest, platform=platform)

    def index(self, entries):
        return self.blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries})

    def push(self, host, top, *options):
        """With `skopeo`. Gives the repository and tag."""
        index, name = {"schemaVersion": 2, "manifests": [top]}, new_name()
        (self.folder / "index.json").write_text(json.dumps(index))
        options = [
            "--all",
            "--dest-no-creds",
            "--dest-tls-verify=false",
            *(options or ["--preserve-digests"]),
        ]
        places = f"oci:{self.folder}", f"docker://{host}/{name}"
        run("skopeo", "--insecure-policy", "copy", *options, *places)
        return name


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def weights(count, size, seed=0):
    """Arrays, and a safetensors file of them that has no checksums of its own."""
    arrays = {f"w{n}": np.frombuffer(noise(size, [seed, n]), np.uint8) for n in range(count)}
    return arrays, safetensors.numpy.save(arrays)


def assert_same(loaded, arrays):
    assert {n: a.tobytes() for n, a in loaded.items()} == {
        n: a.tobytes() for n, a in arrays.items()
    }


def blob_requests(proxy):
    return [request for request in proxy.log if "/blobs/" in request.path]


def blob_bytes(proxy):
    return sum(request.bytes_down for request in blob_requests(proxy))
