"""The requests that it takes to publish a small SavedModel."""

import pytest

import tfio
from tests.tools.models import loaded_version, make_model

# Apart from the three of a process's one probe of the bucket, which AWS itself does not need.
FIRST, LATER, TO_READ_THE_SOURCE = 12, 10, 10


@pytest.mark.parametrize("in_bucket", [False, True], ids=["local", "same_bucket"])
def test_requests_to_publish_a_small_saved_model(proxy, in_bucket, tmp_path):
    source = make_model(tmp_path / "model", 1)
    tfio.copytree(source, stored := f"{proxy.root}/model")
    for most in (FIRST, LATER):
        proxy.log.clear()
        before = tfio.stats()
        version = tfio.publish(stored if in_bucket else source, f"{proxy.root}/base")
        hedged = (tfio.stats() - before).retries  # A busy server's late reply is asked for again.
        assert len(proxy.log) - hedged <= most + in_bucket * TO_READ_THE_SOURCE
        writes = [request for request in proxy.log if request.method == "PUT"]
        conditions = [{k.lower(): v for k, v in w.headers.items()}["if-none-match"] for w in writes]
        assert conditions == ["*"] * 6  # the claim, the manifest and four files
        assert loaded_version(version, "saved_model.pb") == 1
