"""A URL's password and signature stay out of reprs."""

import pickle

import pytest

import tfio
from tfio.core.location import resolve


@pytest.fixture
def url(tmp_path, http_server):
    (tmp_path / "file").write_text("content")
    return http_server(tmp_path).replace("://", "://user:SECRET@") + "/file?signature=SECRET"


def test_an_open_file_hides_them_and_its_name_still_opens_it(url):
    with tfio.open(url) as file:
        for shown in (file, file.buffer, file.buffer.raw, resolve(url)):
            assert "SECRET" not in repr(shown)
        assert "/file" in repr(file)
        with tfio.open(file.name) as again:
            assert again.read() == "content"


def test_an_error_hides_them(url):
    with pytest.raises(tfio.NotFoundError) as raised:
        tfio.open(url.replace("/file", "/absent"))
    error = raised.value
    assert "SECRET" not in f"{error} {error!r} {pickle.dumps(error)}"
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
