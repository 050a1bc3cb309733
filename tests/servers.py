"""An S3 server and an HTTP server, both on loopback."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from helpers import free_port, wait_until

KEY, SECRET = "made-up-key", "made-up-secret"


def settle(path, seconds=100):
    """Date a file back, as one that was not written just now."""
    os.utime(path, (time.time() - seconds,) * 2)
    return path


@contextmanager
def http_server(folder):
    """`requests` lists each method and path. A GET of a name that ends in `cut` stops half way.

    `reply`, given the method and the path, may return a status and headers to send in place of the file. `headers`
    replaces those of a file, and None leaves one out. As a proxy, the server answers from its own folder.
    """

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=str(folder))

        def send_head(self):
            path, _, query = self.path.partition("?")
            server.requests.append((self.command, path))
            if reply := server.reply(self.command, path):
                self.send_response(reply[0])
                for name, value in {"Content-Length": "0", **reply[1]}.items():
                    super().send_header(name, value)
                return super().end_headers()
            self.path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            if server.query is not None and query != server.query:
                return self.send_error(403)
            return super().send_head()

        def send_header(self, name, value):
            if name not in server.headers and (name != "Last-Modified" or server.gives_dates):
                super().send_header(name, value)

        def end_headers(self):
            for name, value in server.headers.items():
                if value is not None:
                    super().send_header(name, value)
            super().end_headers()

        def copyfile(self, source, output):
            data = source.read()
            is_cut = server.cut and self.path.partition("?")[0].endswith(server.cut)
            output.write(data[: len(data) // 2] if is_cut else data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cut, server.query, server.gives_dates = [], None, None, True
        server.reply, server.headers = lambda method, path: None, {}
        server.url, server.folder = f"http://127.0.0.1:{server.server_port}", folder
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def s3_server(folder):
    """Points this process and its children at the server, and yields a client. The bucket is `bucket`."""
    s3fs = pytest.importorskip("s3fs")
    rclone = os.environ.get("LIGHTCOCO_RCLONE") or shutil.which("rclone") or pytest.skip("rclone is not installed")
    (folder / "root" / "bucket").mkdir(parents=True)
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    settings = {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "config_kwargs": {"signature_version": "s3v4"}}
    command = [rclone, "serve", "s3", folder / "root", f"--addr=127.0.0.1:{port}", f"--auth-key={KEY},{SECRET}", "-q"]

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "RCLONE_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("FSSPEC_S3", json.dumps(settings))
        patch.setitem(pytest.importorskip("fsspec.config").conf, "s3", settings)
        with subprocess.Popen(command) as process:
            try:
                wait_until(is_up)
                yield s3fs.S3FileSystem(**settings, use_listings_cache=False)
            finally:
                process.kill()
