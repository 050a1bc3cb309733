"""Sources, stores and outputs behind URLs."""

import fcntl
import itertools
import json
import logging
import os
import pickle
import pty
import random
import struct
import subprocess
import termios
import threading
import zipfile
from pathlib import Path

import pytest
from helpers import document, image, joined, load, many, on_ranks, python, start, write
from servers import http_server, s3_server, settle

import lightcoco
from lightcoco import COCO, LightCocoDataset, LightCocoError, SourceError, StoreError
from lightcoco._base.urls import without_secrets
from lightcoco._cli import main
from lightcoco._places.remote import Remote

pytest.importorskip("fsspec")


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr("lightcoco._places.remote._RETRY_SECONDS", (0, 0, 0))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    (tmp_path / "www").mkdir()
    with http_server(tmp_path / "www") as server:
        yield server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as client:
        yield client


@pytest.fixture
def prefix(s3, tmp_path):
    return f"s3://bucket/{tmp_path.name}"


def records(name):
    return list(LightCocoDataset(name, format="coco"))


def gets(server, suffix):
    return sum(method == "GET" and path.endswith(suffix) for method, path in server.requests)


def generations(s3, url):
    return {Path(name).parent.name for name in s3.find(url) if "/g-" in name}


def test_a_source_is_downloaded_once_and_again_when_it_changes(web):
    url = f"{web.url}/a.json"
    settle(write(web.folder / "a.json", many(5)))
    assert records(url) == records(url) == joined(many(5))
    assert len(pickle.loads(pickle.dumps(COCO(url))).anns) == 15
    assert lightcoco.info(url)["source"]["path"] == url
    lightcoco.verify(url)
    assert gets(web, "a.json") == 1
    settle(write(web.folder / "a.json", many(5, "b")), 50)
    assert records(url) == joined(many(5, "b"))
    (web.folder / "a.json").unlink()
    with pytest.raises(SourceError, match=r"404.*earlier download") as error:
        records(url)
    assert records(str(error.value).rpartition(" is ")[2]) == joined(many(5, "b"))


@pytest.mark.parametrize("gives_dates", [True, False])
def test_a_change_that_the_headers_do_not_show(web, gives_dates):
    web.gives_dates = gives_dates
    for tag in "abc":
        write(web.folder / "a.json", many(5, tag))
        assert records(f"{web.url}/a.json") == joined(many(5, tag))


def test_one_of_many_processes_downloads(web, tmp_path):
    source = settle(write(web.folder / "a.json", many(50)))
    lightcoco.convert(source)
    urls = f"{web.url}/a.json", f"{web.url}/a.lightcoco"
    counts, _ = on_ranks(*[lambda: [len(records(url)) for url in urls]] * 3, together=True)
    assert counts == [[50, 50]] * 3
    assert gets(web, "a.json") == gets(web, "contents.json") == 1


def test_a_terminal_shows_progress(web):
    settle(write(web.folder / "a.json", many(5)))
    terminal, child = pty.openpty()
    fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    assert start("-m", "lightcoco", "convert", f"{web.url}/a.json", stdout=subprocess.DEVNULL, stderr=child).wait() == 0
    os.close(child)
    assert b"Downloading a.json" in os.read(terminal, 1 << 16)
    os.close(terminal)


def test_a_transfer_that_fails_leaves_nothing_that_opens(web, private_cache):
    store = lightcoco.convert(settle(write(web.folder / "a.json", many(50))))
    for web.cut, name in [("a.json", "a.json"), (".arrow", "a.lightcoco")]:
        with pytest.raises(LightCocoError, match="cannot download"):
            records(f"{web.url}/{name}")
    web.cut, shard = None, next(store.glob("g-*/*.arrow"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-1] + b"?")
    with pytest.raises(StoreError, match=rf"{web.url}/a.lightcoco/g-.*{shard.name} does not match"):
        records(f"{web.url}/a.lightcoco")
    assert not [path for path in private_cache.rglob("*") if path.is_file() and path.name != ".lock"]
    shard.write_bytes(whole)
    assert records(f"{web.url}/a.lightcoco") == records(f"{web.url}/a.json") == joined(many(50))
    shard.write_bytes(whole[:-1] + b"?")
    with pytest.raises(StoreError, match="does not match"):  # the server's bytes, not the copy's
        lightcoco.verify(f"{web.url}/a.lightcoco")


def test_proxies(web, tmp_path, monkeypatch):
    settle(write(web.folder / "a.json", many(5, "direct")))
    settle(write(tmp_path / "a.json", many(5, "proxied")))
    with http_server(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert records(f"{web.url}/a.json") == joined(many(5, "proxied")) and not web.requests
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert records(f"{web.url}/a.json") == joined(many(5, "direct"))


def test_the_users_own_session_settings_stay(web, monkeypatch):
    settle(write(web.folder / "a.json", many(5)))
    monkeypatch.setitem(pytest.importorskip("fsspec.config").conf, "http", {"client_kwargs": {"trust_env": False}})
    monkeypatch.setenv("http_proxy", web.url)
    assert records(f"{web.url}/a.json") == joined(many(5))
    assert {path for _, path in web.requests} == {"/a.json"}


@pytest.mark.parametrize("name", ["a%20b.json", "a b.json"])
def test_a_redirect_to_a_signed_url(web, name):
    settle(write(web.folder / "a b.json", many(5)))
    web.query = "Credential=me%2F2026%2Fs3&Disposition=a%3B%20b%3D%22c%22&Signature=x%2By%7E"
    web.reply = lambda method, path: path == "/get" and (302, {"Location": f"/{name}?{web.query}"})
    assert records(f"{web.url}/get") == joined(many(5))


@pytest.mark.parametrize("name", ["a.json", "a.lightcoco"])
def test_what_is_transient_is_retried(web, name):
    lightcoco.convert(settle(write(web.folder / "a.json", many(5))))
    statuses = itertools.cycle([503, 429, 502, None])
    web.reply = lambda method, path: (status := next(statuses)) and (status, {})
    assert records(f"{web.url}/{name}") == joined(many(5))


def test_a_download_does_not_undo_another_threads_draws(web):
    settle(write(web.folder / "train.json", many(5)))
    states = []
    web.reply = lambda *_: states.append((random.random(), random.getstate())[1])  # in the server's thread
    lightcoco.convert(f"{web.url}/train.json")
    assert random.getstate() == states[-1]


def test_a_download_that_finds_no_room_says_so(web):
    settle(write(web.folder / "train.json", many(50)))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = python("-c", f"{limit}; import lightcoco; lightcoco.convert('{web.url}/train.json')", status=1)
    assert "Make room" in result.stderr and "credentials" not in result.stderr.splitlines()[-1]


def test_a_download_that_breaks_off_is_retried(web):
    settle(write(web.folder / "a.json", many(50)))
    web.reply = lambda method, path: setattr(web, "cut", "a.json" if gets(web, "a.json") == 1 else None)
    assert records(f"{web.url}/a.json") == joined(many(50)) and gets(web, "a.json") == 2


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (403, 1), (404, 1)])
def test_retries_end(web, status, attempts):
    web.reply = lambda method, path: (status, {})
    with pytest.raises(SourceError, match=f"cannot read it .*{status}"):
        records(f"{web.url}/a.json")
    assert gets(web, "a.json") == attempts


def test_an_empty_reply_to_head_does_not_describe_the_object(web):
    web.reply = lambda method, path: method == "HEAD" and (200, {"ETag": '"of-nothing"'})
    for age, tag in [(100, "a"), (50, "b")]:
        settle(write(web.folder / "a.json", many(5, tag)), age)
        assert records(f"{web.url}/a.json") == joined(many(5, tag))


@pytest.mark.parametrize("combine", [False, True])
def test_a_download_of_unknown_length_that_does_not_convert_is_not_kept(web, tmp_path, private_cache, combine):
    settle(write(web.folder / "a.json", many(50)))
    web.headers, web.cut = {"Content-Length": None, "ETag": '"1"'}, "a.json"
    with pytest.raises(SourceError, match=r"ends early.*cut short"):
        lightcoco.convert(f"{web.url}/a.json", tmp_path / "a.lightcoco", combine=combine)
    assert not list(private_cache.rglob("a.json"))
    web.cut = None
    assert records(f"{web.url}/a.json") == joined(many(50))


def test_a_whole_download_that_does_not_convert_is_kept(web):
    settle(write(web.folder / "a.json", {"name": "x"}))
    for _ in range(2):
        with pytest.raises(SourceError, match="not a COCO file"):
            records(f"{web.url}/a.json")
    assert gets(web, "a.json") == 1


def test_secrets_reach_no_file_log_or_error(web, tmp_path, private_cache, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    lightcoco.convert(settle(write(web.folder / "a.json", many(5))))
    web.query = "X-Amz-Signature=hunter2%2F"
    base = web.url.replace("//", "//me:hunter2@")
    source, store = (f"{base}/{name}?{web.query}" for name in ("a.json", "a.lightcoco"))
    assert records(source) == records(store) == joined(many(5))
    web.query = "X-Amz-Signature=hunter2again"
    source, store = (f"{base}/{name}?{web.query}" for name in ("a.json", "a.lightcoco"))
    output = tmp_path / "out"
    output.mkdir()
    for arguments in [
        ["convert", source],
        ["convert", source, "-o", output / "b.lightcoco"],
        ["merge", source, store, "-o", output / "c.lightcoco"],
        *([command, name] for command in ("info", "verify", "validate") for name in (source, store)),
        ["cache"],
    ]:
        assert main(list(map(str, arguments))) == 0
    assert gets(web, "a.json") == 1  # signing again does not make it another object
    for name in (source + "x", store + "x", source.replace("a.json", "none.json")):
        assert main(["info", name]) == main(["convert", name]) == 1
    logging.getLogger("lightcoco").warning("any module's line about %r, in full", source)
    assert str(StoreError(f"{source}: any error")) == f"{web.url}/a.json: any error"
    assert f"about '{web.url}/a.json', in full" in caplog.text
    with pytest.raises(SourceError, match="Pass it as a str") as error:
        records(Path(source))
    files = [path for folder in (private_cache, output) for path in folder.rglob("*")]
    written = [str(path).encode() + (path.read_bytes() if path.is_file() else b"") for path in files]
    printed = "".join([*capsys.readouterr(), caplog.text, str(error.value)])
    assert f"{web.url}/a.json" in printed and "403" in printed
    assert b"hunter2" not in b"".join([*written, printed.encode()])


def test_other_queries_are_other_objects(web):
    for number in (1, 2):
        path = write(web.folder / "get", many(5, str(number)))
        os.utime(path, (1e9, 1e9))
        assert records(f"{web.url}/get?id={number}") == joined(many(5, str(number)))


def test_zip_members_and_file_urls(web, tmp_path):
    with zipfile.ZipFile(web.folder / "all.zip", "w") as archive:
        for tag in "ab":
            archive.writestr(f"in/{tag}.json", json.dumps(many(5, tag)))
    settle(web.folder / "all.zip")
    for tag in "aba":
        assert records(f"{web.url}/all.zip::in/{tag}.json") == joined(many(5, tag))
    assert gets(web, "all.zip") == 1
    source = write(tmp_path / "a b.json", many(5))
    assert lightcoco.convert(source.as_uri()) == tmp_path / "a b.lightcoco"
    assert lightcoco.convert(source, (tmp_path / "c.lightcoco").as_uri()) == tmp_path / "c.lightcoco"
    lightcoco.export((tmp_path / "c.lightcoco").as_uri(), (tmp_path / "d e.json").as_uri())
    assert load(tmp_path / "d e.json") == many(5)
    with pytest.raises(LightCocoError, match="would change the input"):
        lightcoco.subset(source.as_uri(), source, sample=1)


def test_a_source_on_s3(s3, prefix):
    for tag in "ab":  # of one size, and within one second
        s3.pipe(f"{prefix}/a.json", json.dumps(many(5, tag)).encode())
        assert records(f"{prefix}/a.json") == joined(many(5, tag))
    assert records(s3.url(f"{prefix}/a.json")) == joined(many(5, "b"))  # signed
    with pytest.raises(SourceError, match=r"none\.json: cannot read it"):
        records(f"{prefix}/none.json")
    with pytest.raises(SourceError, match="this is a folder"):
        records(prefix)


def test_a_forked_child_reads_too_and_no_draw_is_taken(s3, prefix):
    s3.pipe(f"{prefix}/a.json", json.dumps(many(5)).encode())
    code = """
import os, random, sys, s3fs
from lightcoco._places.opening import open_store
forget = s3fs.S3FileSystem.invalidate_cache
s3fs.S3FileSystem.invalidate_cache = lambda *given: (random.random(), forget(*given))  # draws, as a retry does
before = random.getstate()
print(open_store(sys.argv[1]).record_count, random.getstate() == before, flush=True)
if not os.fork():
    print(open_store(sys.argv[1]).record_count, flush=True)
    os._exit(0)
os.wait()
print(open_store(sys.argv[1]).record_count)
"""
    result = python("-c", code, f"{prefix}/a.json")
    assert (result.stdout, result.stderr) == ("5 True\n5\n5\n", "")


def test_a_store_on_s3(s3, prefix, tmp_path, monkeypatch, capsys):
    url, source = f"{prefix}/a.lightcoco", write(tmp_path / "a.json", many(5))
    assert main(["convert", str(source), "-o", url]) == 0 and f"Wrote {url} in" in capsys.readouterr().out
    assert not (tmp_path / "a.lightcoco").exists()
    with monkeypatch.context() as patch:
        patch.setattr(Remote, "put", None)
        assert lightcoco.convert(source, url) == url  # with nothing to upload
    reader, writer = tmp_path / "reader", tmp_path / "writer"
    monkeypatch.setenv("LIGHTCOCO_CACHE", str(reader))
    first = pickle.dumps(LightCocoDataset(url, format="coco"))
    for tag in "bc":
        assert list(pickle.loads(first)) == joined(many(5))  # as a worker that starts after a change
        monkeypatch.setenv("LIGHTCOCO_CACHE", str(writer))
        lightcoco.convert(write(source, many(5, tag)), url)
        monkeypatch.setenv("LIGHTCOCO_CACHE", str(reader))
        assert records(url) == joined(many(5, tag))
        assert len(generations(s3, url)) == 1 and len(list(reader.glob("stores/*/g-*"))) == 2
    next(reader.glob(f"stores/*/{json.loads(s3.cat(url + '/manifest.json'))['generation']}/*.arrow")).unlink()
    assert records(url) == joined(many(5, "c"))


def test_an_interrupted_upload(s3, prefix, tmp_path, monkeypatch):
    url, put, sent = f"{prefix}/a.lightcoco", Remote.put, []

    def upload(tag, limit):
        def put_some(remote, *arguments):
            if len(sent) == limit:
                raise KeyboardInterrupt
            sent.append(remote.file_name)
            put(remote, *arguments)

        sent.clear()
        monkeypatch.setattr(Remote, "put", put_some)
        lightcoco.convert(write(tmp_path / "a.json", many(5, tag)), url)

    with pytest.raises(KeyboardInterrupt):
        upload("a", 2)
    with pytest.raises(StoreError, match=r"manifest\.json: cannot download"):
        records(url)
    upload("a", None)
    assert sent.index("manifest.json") == len(sent) - 1
    with pytest.raises(KeyboardInterrupt):
        upload("b", len(sent) - 1)
    assert records(url) == joined(many(5, "a"))


def test_outputs_on_s3(s3, prefix, private_cache):
    source = f"{prefix}/all.json"
    s3.pipe(source, json.dumps(many(10)).encode())
    lightcoco.export(source, f"{prefix}/copy.json")
    assert json.loads(s3.cat(f"{prefix}/copy.json")) == many(10)
    parts = {f"{prefix}/a.json": 0.7, f"{prefix}/b.lightcoco": 0.3}
    assert [report["path"] for report in lightcoco.split(source, parts)] == list(parts)
    report = lightcoco.merge(list(parts), f"{prefix}/again.json")
    assert s3.exists(report["mapping"]) and report["mapping"] == f"{prefix}/again.mapping.json"
    assert sorted(records(report["path"]), key=lambda record: record["id"]) == joined(many(10))
    assert lightcoco.subset(source, output=f"{prefix}/few.json", sample=2)["images"] == 2
    lightcoco.show(source, f"{prefix}/sheet.png", sample=1)
    assert s3.cat(f"{prefix}/sheet.png").startswith(b"\x89PNG")
    assert not list(private_cache.rglob(".staging-*"))


def test_combining_objects(s3, prefix, tmp_path):
    for number in range(3):
        s3.pipe(f"{prefix}/in/{number}.json", json.dumps(document([image(number)], [])).encode())
    s3.pipe(f"{prefix}/in/notes.txt", b"no JSON")
    for names, ids in [("in", [0, 1, 2]), ("in/[02].json", [0, 2]), ("in/2.json in/1.json", [2, 1])]:
        urls = [f"{prefix}/{name}" for name in names.split()]
        store = lightcoco.convert(urls, tmp_path / "all.lightcoco", combine=True)
        assert [record["id"] for record in records(store)] == ids


def test_refused_outputs(s3, prefix, web, tmp_path):
    source, store = f"{prefix}/a.json", f"{prefix}/a.lightcoco"
    s3.pipe({source: json.dumps(many(5)).encode(), f"{prefix}/mine.lightcoco/notes.txt": b"mine"})
    lightcoco.convert(source, store)
    before = s3.cat(s3.find(prefix))
    for message, call in [
        ("is not a store", lambda: lightcoco.convert(source, f"{prefix}/mine.lightcoco")),
        ("end the URL", lambda: lightcoco.convert(source, source)),
        ("read-only", lambda: lightcoco.convert(source, f"{web.url}/a.lightcoco")),
        ("read-only", lambda: lightcoco.export(source, f"{web.url}/a.json")),
        ("as a str", lambda: lightcoco.convert(source, Path(store))),
        (f"^{source}: this would change", lambda: lightcoco.subset(source, source, sample=1)),
        ("would change", lambda: lightcoco.export(store, source)),
        ("would change", lambda: lightcoco.export(store, f"{store}/manifest.json")),
        ("would change", lambda: lightcoco.subset(store, store, sample=1)),
        ("cannot list|cannot write", lambda: lightcoco.convert(source, "nosuchscheme://b/a.lightcoco")),
    ]:
        with pytest.raises(LightCocoError, match=message):
            call()
    assert s3.cat(s3.find(prefix)) == before


def test_combined_objects_go_by_their_urls_and_are_protected(tmp_path, private_cache, caplog):
    memory, folder = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"
    urls = [f"{folder}/{number}.json" for number in range(2)]
    for number, url in enumerate(urls):
        memory.pipe(url, json.dumps(document([image(number)], [], info=number)).encode())
    local = write(tmp_path / "local.json", document([image(9)], []))
    store = lightcoco.convert([f"{folder}/", local], tmp_path / "all.lightcoco", combine=True)
    assert str(private_cache) not in (store / "manifest.json").read_text()
    assert lightcoco.info(store)["source"]["path"] == urls[0] and "older" not in caplog.text
    for source in (*urls, local):
        with pytest.raises(LightCocoError, match="would change"):
            lightcoco.subset(store, source, sample=1)
    assert lightcoco.subset(store, f"{folder}/new.json", sample=1)["images"] == 1


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("ftp://me@mail:p@w@h/a.json", "ftp://h/a.json"),
        ("https://h/a.json?mail=a@b&sig=c", "https://h/a.json"),
        ("https://h:80/a.json#token=b", "https://h:80/a.json"),
        *(
            (url, url)
            for url in (
                "hf://datasets/a/b@main/c.json",
                "http://[::1]:80/a@b",
                "http://h/a.zip::a@b",
                "s3://b/run#1/n=1/a.json",
            )
        ),
        ("http://h:80/a%40b.json", "http://h:80/a%40b.json"),
    ],
)
def test_what_counts_as_a_secret(url, public):
    assert without_secrets(url) == public
    assert str(StoreError(f"'{url}': failed")) == f"'{public}': failed"


def test_usage_errors_and_advice_with_a_signed_url(web, private_cache, capsys):
    settle(write(web.folder / "a.json", many(5)))
    for secret in ("?sig=hunter2", "#token=hunter2"):
        url = f"{web.url}/a.json{secret}"
        for arguments in (["info", "a.json", url], ["split", "a.json", url]):
            with pytest.raises(SystemExit):
                main(arguments)
        assert main(["convert", url]) == 0
        printed = "".join(capsys.readouterr())
        assert "hunter2" not in printed and "LightCocoDataset(the_same_url," in printed
    assert not list(private_cache.rglob("*hunter2*"))


@pytest.mark.parametrize("name", ["a.json", "a.lightcoco"])
def test_a_urls_store_that_is_opened_by_its_path_follows_the_url(web, private_cache, tmp_path, caplog, name):
    lightcoco.convert(source := settle(write(web.folder / "a.json", many(5))))
    store = LightCocoDataset(f"{web.url}/{name}").path
    snapshot = lightcoco.convert(f"{web.url}/a.json", tmp_path / "snapshot")
    lightcoco.convert(settle(write(source, many(5, "b")), 50))
    assert records(store) == joined(many(5, "b")) and records(snapshot) == joined(many(5)) and not caplog.messages
    assert {entry.stat().st_mode & 0o077 for entry in private_cache.glob("*/*")} == {0}
    web.reply = lambda method, path: (503, {})
    assert records(store) == joined(many(5, "b")) and "cannot be asked" in caplog.text
    assert "Trying again" not in caplog.text


def test_a_server_that_is_silent_does_not_hold_up_a_store_for_long(web, monkeypatch, caplog):
    settle(write(web.folder / "a.json", many(5)))
    store, done = lightcoco.convert(f"{web.url}/a.json"), threading.Event()
    monkeypatch.setattr("lightcoco._places.remote._ANSWER_SECONDS", 0.1)
    web.reply = lambda method, path: done.wait(20) and None
    assert records(store) == joined(many(5)) and "cannot be asked" in caplog.text
    done.set()


@pytest.mark.parametrize("joint", [" ", "/", "?", "#", "::", "@h/", "/ ", "\n", "[", "\\", "\N{FULLWIDTH SOLIDUS}"])
@pytest.mark.parametrize("start", ["hunter", "4471"])
def test_a_password_that_cannot_be_told_from_the_rest_is_refused_unseen(
    web, tmp_path, private_cache, capsys, start, joint
):
    source = write(tmp_path / "a.json", many(5))
    base = web.url.replace("//", f"//me:{start}{joint}hunter@")
    for arguments in [
        ["convert", f"{base}/a.json"],
        ["convert", f"{base}/a.json", source, "--combine", "-o", tmp_path / "all"],
        ["convert", source, "-o", f"{base}/a.lightcoco"],
        ["export", source, "-o", f"{base}/a.json"],
        ["verify", f"{base}/a.lightcoco"],
        ["info", f"{base}/a.zip::a.json"],
        ["info", Path(f"{base}/a.json")],
        ["info", f"simplecache::{base}/a.json"],
    ]:
        assert main(list(map(str, arguments))) == 1
        printed = "".join(capsys.readouterr())
        assert "Percent-encode" in printed and "hunter" not in printed and start not in printed
    with pytest.raises(SystemExit):
        main(["info", "a.json", f"{base}/a.json"])
    assert "hunter" not in "".join([*capsys.readouterr(), without_secrets(base)])
    assert not web.requests and not list(private_cache.iterdir())
