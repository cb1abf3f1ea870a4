"""A remote file whose fetches a test can see, hold up and fail."""

from tfio.core.location import Location
from tfio.core.mount import Mount
from tfio.io.read.file_version import FileVersion
from tfio.plugin import Capability, Filesystem, Plugin, RandomAccessFile, Scheme, Stat


class _Nothing(Filesystem):
    def stat(self, path):
        return Stat()


_SCHEME = Scheme("fake", _Nothing, capabilities=[Capability.REMOTE])
_MOUNT = Mount(Plugin("fake", [_SCHEME]), _SCHEME, _Nothing(), "tests")


class FakeFile(RandomAccessFile):
    def __init__(self, content, name="a", version="1", during_fetch=lambda offset: None):
        self.content = bytes(content)
        self.size = len(content)
        self.version = version
        self.during_fetch = during_fetch
        self.fetches = []
        self.source = FileVersion.of(Location(f"fake://{name}", _MOUNT, name), self)

    def read_into(self, offset, buffer):
        self.fetches.append((offset, len(buffer)))
        self.during_fetch(offset)
        piece = self.content[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        return len(piece)

    @property
    def offsets(self):
        return [offset for offset, _ in self.fetches]
