import json
import re
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import ferryman
from tests.helpers import COMMAND, encoded, pictures, write_files

NAMES = ("ant", "bee", "cat")


class Served:
    """A running `ferryman label`."""

    def __init__(self, data, *options):
        command = [*COMMAND, "label", data, "--labels", "labels.csv", "--no-browser", "--json"]
        self.process = subprocess.Popen(
            [*map(str, command), *map(str, options)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        found = (re.search(r"(http://\S+)/\?token=(\S+)", line) for line in self.process.stderr)
        self.address, self.origin, self.token = next(filter(None, found)).group(0, 1, 2)

    def fetch(self, path, body=None, token=True, **headers):
        address = (
            self.origin
            + path
            + "?" * ("?" not in path)
            + f"token={self.token if token is True else token}" * bool(token)
        )
        content = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                urllib.request.Request(address, content, headers), timeout=60
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def state(self):
        while "next" not in (state := json.loads(self.fetch("/api/state")[1])):
            time.sleep(0.05)
        return state

    def act(self, action, **body):
        return json.loads(self.fetch(f"/api/{action}", body)[1])

    @staticmethod
    def truth(image_id):
        return NAMES[int(image_id[:3]) % 3]

    @staticmethod
    def saved():
        return dict(line.split(",")[:2] for line in Path("labels.csv").read_text().splitlines()[1:])


@pytest.fixture(scope="session")
def pool(tmp_path_factory, run):
    """150 images, of which the last repeats the third."""
    folder, (pixels, _) = tmp_path_factory.mktemp("pool"), pictures(150, seed=4)
    pixels[149] = pixels[2]
    write_files(folder / "images", {f"{i:03}.png": encoded(x) for i, x in enumerate(pixels)})
    return ferryman.embed(folder / "images", encoder=run, out=folder / "pool.npz").out


@pytest.fixture
def serve(tmp_path, monkeypatch, pool):
    monkeypatch.chdir(tmp_path)
    started = []

    def start(*options, data=pool):
        started.append(Served(data, *options))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()


@pytest.fixture
def tab(browser):
    problems, pages = [], []

    def opened(served, view="label", **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda told: "Policy" in told.text and problems.append(told.text))
        page.on("request", lambda r: r.url.startswith(served.origin) or problems.append(r.url))
        page.goto(f"{served.address}#{view}")
        page.locator("#workspace").wait_for()
        return page

    yield opened
    for page in pages:
        page.close()
    assert not problems
