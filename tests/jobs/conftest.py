import itertools
import logging
import threading
import time

import pytest

import ferryman
from ferryman.data import parts
from tests.scenes import write_tagged

SECRET = "secret-key-that-must-not-show"
_buckets = itertools.count()


class Faults:
    """Stands before an S3 server. `answer` may replace the answer to a request."""

    def __init__(self, server):
        self._server, self._lock = server, threading.Lock()
        self.reset()

    def reset(self):
        self.delay, self.answer, self.requests = 0, lambda method, path: None, []
        self.open = self.most_open = 0

    def __call__(self, environ, respond):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        with self._lock:
            self.requests.append((method, path, environ["QUERY_STRING"]))
            self.open += 1
            self.most_open, fault = max(self.most_open, self.open), self.answer(method, path)
        time.sleep(self.delay)
        with self._lock:
            self.open -= 1
        if fault is None:
            return self._server(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        if fault == "cut off":
            respond("200 OK", [("Content-Length", "100000"), ("Connection", "close")])
            return [b"\x89PNG"]
        status = {"SlowDown": "503", "InternalError": "500", "AccessDenied": "403"}[fault]
        respond(f"{status} {fault}", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>".encode()]


@pytest.fixture(scope="module")
def s3_server():
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    faults = Faults(moto.create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, faults, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MOTO_S3_DEFAULT_MAX_KEYS": "10",
        }.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield faults, s3fs.S3FileSystem(use_listings_cache=False)
    server.shutdown()


@pytest.fixture
def bucket(s3_server):
    """A new bucket, with its `address`, the client `files` and the server's `faults`."""
    faults, files = s3_server
    faults.reset()

    class Bucket:
        address, secret = f"s3://bucket-{next(_buckets)}", SECRET

        def put(self, path, name):
            below = path.rglob("*.*") if path.is_dir() else [path]
            prefix = f"{self.address}/{name}"
            files.pipe(
                {"/".join([prefix, *f.relative_to(path).parts]): f.read_bytes() for f in below}
            )
            return prefix

    made = Bucket()
    made.files, made.faults = files, faults
    files.mkdir(made.address)
    yield made
    faults.reset()


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_SIZE", 8)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, photos, run):
    return ferryman.fit(photos, encoder=run, out=tmp_path_factory.mktemp("classifier")).out


@pytest.fixture(scope="session")
def tagger(tmp_path_factory, run):
    """The model, some images, and the file of their tags."""
    folder = tmp_path_factory.mktemp("tagger")
    images, labels, _ = write_tagged(folder / "train", 60, labelled=40)
    model = ferryman.fit(images, labels=labels, task="tags", encoder=run, out=folder / "model").out
    return model, *write_tagged(folder / "test", 70, labelled=70)[:2]
