import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.download import download
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.named import multinli
from brdro_pipe.stages.data.wilds_adapter import wilds_module


@pytest.fixture
def serve(monkeypatch):
    """Gives the local address at which some bytes are served, under any claimed length."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pages = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, length, status = pages[int(self.path[1:])]
            self.send_response(status)
            if length:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

    def add(content, length=None, status=200):
        pages.append((content, length, status))
        return f"http://127.0.0.1:{server.server_port}/{len(pages) - 1}"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield add
        server.shutdown()


def packed(folder, name="."):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(folder, name)
    return buffer.getvalue()


def visible(folder):
    return [path.name for path in folder.iterdir() if path.suffix != ".lock"]


def test_a_wilds_set_is_downloaded_once(serve, miniatures, tmp_path, monkeypatch):
    content = packed(miniatures / "waterbirds_v1.0")
    version = wilds_module("waterbirds").WaterbirdsDataset._versions_dict["1.0"]
    settings = DataSettings(dataset="waterbirds", root=tmp_path, download=True)
    (tmp_path / ".waterbirds_v1.0.partial" / "left by a kill").mkdir(parents=True)
    for url in (serve(content, len(content)), serve(b"", status=500)):
        monkeypatch.setitem(version, "download_url", url)
        assert all(path.is_file() for path in load_data(settings, 0).files)
    assert visible(tmp_path) == ["waterbirds_v1.0"]
    assert not (tmp_path / "waterbirds_v1.0" / "left by a kill").exists()


def test_multinli_is_put_together_from_two_addresses(serve, miniatures, tmp_path, monkeypatch):
    source = miniatures / "multinli"
    contents = [(source / multinli.METADATA).read_bytes(), packed(source / "glue_data" / "MNLI")]
    monkeypatch.setattr(multinli, "URLS", dict(zip(multinli.URLS, map(serve, contents), strict=True)))
    assert len(load_data(DataSettings(dataset="multinli", root=tmp_path, download=True), 0).rows) == 27


@pytest.mark.parametrize(
    "fault", ["cut", "cut unannounced", "no checksum", "altered", "error", "page", "other"]
)
def test_a_faulty_download_leaves_nothing(fault, serve, miniatures, tmp_path):
    content = packed(miniatures / "waterbirds_v1.0")
    url = {
        "cut": serve(content[:-200], len(content)),
        "cut unannounced": serve(content[:-200]),
        "no checksum": serve(content[:-8]),
        "altered": serve(content[:-8] + bytes(8)),
        "error": serve(b"", status=503),
        "page": serve(b"<html>Sign in</html>"),
        "other": serve(packed(miniatures / "civilcomments_v1.0")),
    }[fault]
    with pytest.raises(UserError, match="The download"):
        download({"./": url}, tmp_path / "set", ["metadata.csv"])
    assert not visible(tmp_path)


def test_a_plain_file_that_ends_early_is_refused(serve, tmp_path):
    with pytest.raises(UserError, match="stopped after 4 of 9 bytes"):
        download({"a.csv": serve(b"a,b\n", 9)}, tmp_path / "set", ["a.csv"])


def test_an_archive_cannot_write_outside_its_folder(serve, miniatures, tmp_path):
    url = serve(packed(miniatures / "civilcomments_v1.0", "../outside"))
    with pytest.raises(UserError, match="failed"):
        download({"./": url}, tmp_path / "set", ["metadata.csv"])
    assert not visible(tmp_path)


def test_files_in_the_way_are_kept(serve, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "mine.txt").touch()
    with pytest.raises(UserError, match="Move it away"):
        download({"a.csv": serve(b"a\n")}, tmp_path / "set", ["a.csv"])
    assert visible(tmp_path / "set") == ["mine.txt"]
