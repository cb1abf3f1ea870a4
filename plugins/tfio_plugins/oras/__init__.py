"""`oras://HOST/REPOSITORY:TAG/PATH`: models in OCI registries, read-only."""

from tfio.plugin import Capability, Plugin, Scheme
from tfio_plugins.oras.blobs import Blob
from tfio_plugins.oras.client import CA_BUNDLE, PLAIN_HTTP
from tfio_plugins.oras.filesystem import RegistryFilesystem
from tfio_plugins.oras.logins import DOCKER_CONFIG

plugin = Plugin(
    "oras",
    [
        Scheme(
            "oras",
            RegistryFilesystem,
            random_access_file=Blob,
            capabilities=[Capability.LIST, Capability.REMOTE, Capability.PINNED_READS],
            settings=[DOCKER_CONFIG, PLAIN_HTTP, CA_BUNDLE],
        )
    ],
)
