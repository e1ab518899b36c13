import errno
import itertools
import os
import shutil
import stat
import threading

import pytest

from ferryman import FerrymanError
from ferryman.core.atomic import atomic_folder, atomic_path, write_text
from ferryman.core.names import readable
from ferryman.core.outputs import claim_file
from tests.helpers import write_files

OLD = {"a": "old", "b": "old", "stale": "old", "notes.txt": "mine", "deep/er.txt": "mine"}
NEW = {"a": "new", "b": "new", "c": "new", "notes.txt": "mine", "deep/er.txt": "mine"}


def shown(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    named = {str(path.relative_to(folder)): path for path in files}
    return {name: path.read_text() for name, path in named.items() if name[0] != "."}


def leftovers(folder):
    return [path for path in folder.rglob("*") if path.name[0] == "." or path.is_symlink()]


def replace_folder(folder):
    with atomic_folder(folder, ["a", "b", "c", "stale"]) as new:
        for name in "abc":
            (new / name).write_text("new")


def before_change(number, act, patch):
    """Call `act` in place of this change to the file system."""
    counter = itertools.count()

    def counted(real):
        return lambda *args, **more: act() if next(counter) == number else real(*args, **more)

    for name in ("rename", "replace", "symlink", "link", "unlink", "rmdir", "mkdir"):
        patch.setattr(os, name, counted(getattr(os, name)))


def killed_at(number, work):
    if not (child := os.fork()):
        try:
            before_change(number, lambda: os._exit(9), pytest.MonkeyPatch())
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("dangling", [False, True])
def test_links_stay_and_their_targets_change(tmp_path, dangling):
    if not dangling:
        write_files(tmp_path, {"far/file": "old", "far/box/a": "old"})
    for name in ("file", "box"):
        (tmp_path / name).symlink_to(f"far/{name}")
    write_text(tmp_path / "file", "new")
    replace_folder(tmp_path / "box")
    assert (tmp_path / "file").is_symlink() and (tmp_path / "box").is_symlink()
    assert shown(tmp_path / "far") == dict.fromkeys(["file", "box/a", "box/b", "box/c"], "new")


def test_a_link_inside_a_folder_is_written_through(tmp_path):
    write_files(tmp_path, {"published": "old", "box/b": "old"})
    (tmp_path / "box/a").symlink_to("../published")
    replace_folder(tmp_path / "box")
    assert (tmp_path / "box/a").is_symlink() and (tmp_path / "published").read_text() == "new"


def test_a_loop_of_links_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(FerrymanError, match="loop leads to no file"):
        claim_file(tmp_path / "loop", bool, overwrite=True)


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_named_pipe_gets_the_content_and_nothing_beside_it(tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "link").symlink_to(pipe)
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)).start()
    claim_file(tmp_path / name, lambda _: False, overwrite=False)
    with atomic_path(tmp_path / name) as partial:
        partial.write_text("new")
        partial.with_name("notes").write_text("")
    reader.join(5)
    assert read == ["new"] and pipe.is_fifo() and (tmp_path / "link").is_symlink()
    assert {path.name for path in tmp_path.iterdir()} == {"link", "pipe"}


def test_a_descriptor_that_appends_keeps_what_its_file_held(tmp_path):
    (file := tmp_path / "log").write_text("old ")
    with file.open("a") as opened:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{opened.fileno()}")
        claim_file(link, lambda _: False, overwrite=False)
        with pytest.raises(FerrymanError, match="also an input"):
            claim_file(link, bool, True, [file])
        write_text(link, "new")
    assert file.read_text() == "old new"


def test_permissions_and_the_folder_itself_are_kept(tmp_path):
    box = write_files(tmp_path / "box", OLD)
    modes = {box: 0o750, box / "a": 0o600, box / "notes.txt": 0o640}
    for path, mode in modes.items():
        path.chmod(mode)
    inode = box.stat().st_ino
    replace_folder(box)
    write_text(box / "notes.txt", "mine")
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes
    assert box.stat().st_ino == inode and shown(box) == NEW


def test_the_longest_name_can_be_written(tmp_path):
    write_text(tmp_path / ("n" * 255), "new")
    assert shown(tmp_path) == {"n" * 255: "new"}


@pytest.mark.parametrize("before", [OLD, {}], ids=["replacing", "first"])
def test_a_kill_at_any_moment_leaves_a_whole_folder_and_the_next_write_tidies(tmp_path, before):
    box, seen = tmp_path / "box", []
    after = NEW if before else dict.fromkeys("abc", "new")
    write_text(tmp_path / "warm", "")
    for number in itertools.count():
        shutil.rmtree(box, ignore_errors=True)
        write_files(box, before)
        if not killed_at(number, lambda: replace_folder(box)):
            break
        seen.append(shown(box))
        assert seen[-1] in (before, after), number
        with pytest.raises(ZeroDivisionError), atomic_folder(box, ["a"]):
            raise ZeroDivisionError
        assert shown(box) == seen[-1], number
        replace_folder(box)
        assert shown(box) == after and not leftovers(tmp_path), number
    assert before in seen and after in seen


@pytest.mark.parametrize("links", [True, False])
def test_a_disk_that_fills_at_any_moment_leaves_a_whole_folder(tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "symlink", no_space)
    failures = 0
    for number in range(50):
        box = write_files(tmp_path / str(number), OLD)
        with monkeypatch.context() as patch:
            before_change(number, no_space, patch)
            try:
                replace_folder(box)
            except FerrymanError as error:
                failures += 1
                assert str(error).startswith(f"{box} could not be written: No space")
        write_text(box / "notes.txt", "mine")
        assert shown(box) in (OLD, NEW), number
    assert failures and shown(box) == NEW


def test_a_killed_write_is_cleared_and_one_in_progress_is_not(tmp_path):
    def die_writing():
        with atomic_path(tmp_path / "file") as partial:
            partial.write_text("half")
            os._exit(9)

    with atomic_path(tmp_path / "file") as slow:
        slow.write_text("slow")
        assert killed_at(-1, die_writing) and len([*tmp_path.iterdir()]) == 2
        assert not killed_at(-1, lambda: write_text(tmp_path / "file", "quick"))
        assert len([*tmp_path.iterdir()]) == 2 and shown(tmp_path) == {"file": "quick"}
    assert shown(tmp_path) == {"file": "slow"} and not leftovers(tmp_path)


def test_inputs_are_known_by_any_name(tmp_path):
    write_files(tmp_path, {"net/config.json": "{}", "net/own": "own"})
    (tmp_path / "alias").symlink_to("net")
    for inputs in ([tmp_path / "alias"], [None, [f"hf:{tmp_path}/net"]]):
        with pytest.raises(FerrymanError, match="part of the input"):
            claim_file(tmp_path / "net/config.json", lambda _: False, True, inputs)
        claim_file(tmp_path / "net/own", lambda _: True, False, inputs)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_undecoded_names_are_shown_as_they_were_meant(encoding):
    assert readable("café/ñu".encode(encoding).decode("ascii", "surrogateescape")) == "café/ñu"
