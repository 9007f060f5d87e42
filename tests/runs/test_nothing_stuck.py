"""A full disk, a damaged cache and a silent hub lose nothing, and hold up nothing."""

import errno
import hashlib
import http.server
import json
import os
import threading

import numpy as np
import pytest

from nasjax import InputError
from nasjax.pretrained import checkpoints, hub
from nasjax.storage.writing import write_together
from tests.helpers import finish, start
from tests.pretrained.made_up import checkpoint_in

CONTENT, REVISION = b"weights", "a" * 40


def test_files_that_belong_together_are_all_written_or_none(tmp_path, monkeypatch):
    files, synced = [tmp_path / "model.c", tmp_path / "model.h"], []
    write_together(dict.fromkeys(files, "old"))

    def full_at_the_second(number):
        if synced:
            raise OSError(errno.ENOSPC, "full")
        synced.append(number)

    monkeypatch.setattr(os, "fsync", full_at_the_second)
    with pytest.raises(OSError, match="full"):
        write_together(dict.fromkeys(files, "new"))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"model.c": "old", "model.h": "old"}


@pytest.mark.slow
def test_a_damaged_compiled_program_is_written_again(tmp_path, table_file):
    def search(name):
        words = [
            "--table",
            table_file,
            "--metric",
            "accuracy",
            "--searcher",
            "local",
            "--budget",
            6,
            "--out",
            tmp_path / name,
        ]
        cache = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        return finish(start("search", *words, **cache)).err

    search("first")
    for entry in (entries := list((tmp_path / "cache").iterdir())):
        entry.write_bytes(b"cut")
    assert "cache" not in search("second") and entries and all(entry.stat().st_size > 3 for entry in entries)


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """Give the event that lets a hub on this machine answer."""
    import huggingface_hub.constants

    is_awake = threading.Event()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_awake.wait()
            self.send_response(200)
            for name, value in {"X-Repo-Commit": REVISION, "ETag": '"1"', "Content-Length": len(CONTENT)}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(CONTENT)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        changes = {
            "HF_HUB_OFFLINE": False,
            "HF_HUB_CACHE": str(tmp_path),
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
        }
        for name, value in changes.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield is_awake
        is_awake.set()
        server.shutdown()


def test_a_silent_hub_is_given_up_and_a_damaged_download_is_fetched_again(local_hub, monkeypatch):
    wanted = "some/one", "model.safetensors", REVISION, hashlib.sha256(CONTENT).hexdigest()
    with monkeypatch.context() as patch, pytest.raises(hub.UnavailableError, match="Timeout"):
        patch.setattr(hub, "_PATIENCE_SECONDS", 0.2)
        hub.fetched(*wanted)
    local_hub.set()
    hub.fetched(*wanted).write_bytes(b"damaged")
    assert hub.fetched(*wanted).read_bytes() == CONTENT
    local_hub.clear()
    assert hub.fetched(*wanted).read_bytes() == CONTENT


def test_a_local_checkpoints_description_is_read(tmp_path):
    folder, name = checkpoint_in(tmp_path), "mobilenetv3_small_050"
    (folder / "config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": {"mean": [0.5] * 3}}))
    np.testing.assert_array_equal(checkpoints.load(str(folder)).pixels["mean"], [127.5] * 3)
    (folder / "config.json").write_text(json.dumps({"architecture": f"tf_{name}"}))
    with pytest.raises(InputError, match=f"is of tf_{name}"):
        checkpoints.load(str(folder))
