import hashlib
import http.server
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from data_files import random_images, write_idx

from signbit import SignbitError, data
from signbit.data import downloads

X, Y = random_images(20, 28, 28), np.arange(20) % 10
LABELS = "t10k-labels-idx1-ubyte.gz"


def checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server on loopback that takes the place of every real source."""
    published = write_idx(tmp_path / "published", X, Y, zipped=True)
    files = {path.name: path.read_bytes() for path in published.iterdir()}
    site = SimpleNamespace(files=files, requests=[], is_up=True, cache=tmp_path / "cache/mnist")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if site.is_up:
                site.requests.append(self.path[1:])
                self.send_response(200)
                self.end_headers()
                self.wfile.write(files[self.path[1:]])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}/"
        source = downloads.Source(site.url, {name: checksum(files[name]) for name in files})
        monkeypatch.setattr(downloads, "SOURCES", {"mnist": source})
        monkeypatch.setenv("SIGNBIT_CACHE", str(site.cache.parent))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield site
        server.shutdown()


def test_each_file_is_downloaded_once(site):
    for _ in range(2):
        assert np.array_equal(data.official("mnist").train.x[:, 0], X)
    assert sorted(site.requests) == sorted(site.files)


def test_a_name_stands_for_its_data_set_unless_it_is_a_path(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(data.read("mnist").train.x[:, 0], X)
    write_idx(tmp_path / "mnist", X[::-1], Y)
    assert np.array_equal(data.read("mnist").train.x[:, 0], X[::-1])


def test_a_file_damaged_in_the_cache_is_downloaded_again(site):
    data.official("mnist")
    (site.cache / LABELS).write_bytes(b"damaged")
    assert np.array_equal(data.official("mnist").test.y, Y)
    assert site.requests[4:] == [LABELS]


def test_a_download_with_the_wrong_checksum_is_not_kept(site):
    site.files[LABELS] += b"\0"
    with pytest.raises(SignbitError, match=f"{LABELS}.*checksum is wrong"):
        data.official("mnist")
    assert {path.name for path in site.cache.iterdir()} <= set(site.files) - {LABELS}


def test_without_a_network_the_message_says_which_files_to_put_where(site):
    site.is_up = False
    with pytest.raises(SignbitError) as refusal:
        data.official("mnist")
    assert str(site.cache) in str(refusal.value)
    for name, content in site.files.items():
        assert site.url + name in str(refusal.value)
        (site.cache / name).write_bytes(content)
    assert len(data.official("mnist").train) == 20


def test_mnist_s_checksums_are_those_of_the_official_files(shared):
    found = {path.name: checksum(path.read_bytes()) for path in (shared / "data/mnist").iterdir()}
    assert downloads.SOURCES["mnist"].checksums == found
