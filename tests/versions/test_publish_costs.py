"""The requests that it takes to publish a small SavedModel."""

import pytest

import tfio
from tests.tools.models import loaded_version, make_model

# The one-off probe of the bucket's preconditions is not counted, and AWS itself needs none.
FIRST, LATER, TO_READ_THE_SOURCE = 16, 11, 14


@pytest.mark.parametrize("in_bucket", [False, True], ids=["local", "same_bucket"])
def test_requests_to_publish_a_small_saved_model(proxy, in_bucket, tmp_path):
    source = make_model(tmp_path / "model", 1)
    tfio.copytree(source, stored := f"{proxy.root}/model")
    for most in (FIRST, LATER):
        proxy.log.clear()
        version = tfio.publish(stored if in_bucket else source, f"{proxy.root}/base")
        assert len(proxy.log) <= most + in_bucket * TO_READ_THE_SOURCE
        writes = [request for request in proxy.log if request.method == "PUT"]
        conditions = [{k.lower(): v for k, v in w.headers.items()}["if-none-match"] for w in writes]
        assert conditions == ["*"] * 6  # the claim, the manifest and four files
        assert loaded_version(version, "saved_model.pb") == 1
