import io
import random
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from cl_core.data.benchmarks.archives import unpack
from cl_core.data.benchmarks.downloading import obtain
from cl_core.data.progress import unreported
from cl_core.errors import InputError
from tests.image_files import write_file

CONTENT = random.Random(0).randbytes(400_000)


def fetch(published):
    return obtain(published, None, unreported).read_bytes()


def test_a_file_is_fetched_once_with_progress(server):
    published, reports = server.publish("a.tar", CONTENT), []
    with ThreadPoolExecutor(3) as pool:
        files = set(pool.map(lambda _: obtain(published, None, lambda *report: reports.append(report)), range(3)))
    assert [file.read_bytes() for file in files] == [CONTENT] and server.asked == [("a.tar", 0)]
    assert len(reports) > 1 and reports[-1] == ("Downloading a.tar", len(CONTENT), len(CONTENT))


def test_a_cut_connection_goes_on_where_it_broke(server):
    server.cuts = [70_000] * 4
    assert fetch(server.publish("a.tar", CONTENT)) == CONTENT
    starts = [start for _, start in server.asked]
    assert len(starts) == 5 and starts == sorted(set(starts))


def test_a_later_command_goes_on_with_what_a_failed_one_left(server):
    published, server.cuts = server.publish("a.tar", CONTENT), [200_000, 0, 0, 0]
    with pytest.raises(InputError, match="Run the command again"):
        fetch(published)
    assert fetch(published) == CONTENT and server.asked[-1][1] > 100_000


def test_a_server_without_ranges_starts_afresh(server):
    server.cuts, server.honours_ranges = [200_000], False
    assert fetch(server.publish("a.tar", CONTENT)) == CONTENT


def test_a_download_that_was_whole_but_unverified_is_kept(server):
    write_file("cache/downloads/a.tar.part", CONTENT)
    assert fetch(server.publish("a.tar", CONTENT)) == CONTENT and server.asked == [("a.tar", len(CONTENT))]


@pytest.mark.parametrize("served", [CONTENT[::-1], b"<html>Sign in</html>", CONTENT * 2], ids=len)
def test_a_wrong_checksum_is_refused_and_nothing_of_it_is_kept(server, served):
    published, server.files["a.tar"] = server.publish("a.tar", CONTENT), served
    with pytest.raises(InputError, match="wrong checksum"):
        fetch(published)
    assert not list(Path("cache/downloads").glob("a.tar*"))


def test_a_missing_file_is_asked_for_once(server):
    published, server.files = server.publish("a.tar", CONTENT), {}
    with pytest.raises(InputError, match="the server answered 404"):
        fetch(published)
    assert len(server.asked) == 1


def test_a_busy_server_is_asked_again_when_it_says_but_within_two_minutes(server, monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.time.sleep", (slept := []).append)
    server.refusals = [(429, 7), (503, 3), (429, 86_400)]
    assert fetch(server.publish("a.tar", CONTENT)) == CONTENT and slept == [7, 3, 120]


def test_mirrors_are_tried_in_turn_and_continue_one_anothers_part(server):
    mirrors = [server.publish("wrong", CONTENT[::-1]), server.publish("cut", CONTENT), server.publish("good", CONTENT)]
    published = replace(server.publish("a.tar", CONTENT), mirrors=tuple(mirror.url for mirror in mirrors))
    server.refusals, server.cuts = [(429, 0)] * 6, [len(CONTENT), 200_000, 0, 0, 0]
    assert fetch(published) == CONTENT
    assert [name for name, _ in server.asked] == ["a.tar"] * 6 + ["wrong"] + ["cut"] * 4 + ["good"]
    assert server.asked[-1][1] > 100_000


def test_when_all_addresses_fail_each_is_named_with_its_cause(server):
    published = replace(server.publish("a.tar", CONTENT), mirrors=(server.address + "gone",))
    server.refusals = [(429, 0)] * 6
    with pytest.raises(InputError, match=r"a.tar could not .* answered 429\)\. \S+/gone could not .* answered 404"):
        fetch(published)


def test_nothing_is_asked_for_in_offline_mode(server, monkeypatch):
    monkeypatch.setenv("PERENNIAL_OFFLINE", "1")
    with pytest.raises(InputError, match="is not cached, and PERENNIAL_OFFLINE is set"):
        fetch(server.publish("a.tar", CONTENT))
    assert server.asked == []


def test_offline_the_message_says_which_file_to_put_where(server):
    published, place = server.publish("a.zip", CONTENT, "md5"), Path("cache/downloads/a.zip").absolute()
    server.stop()
    with pytest.raises(InputError, match=f"{published.url} could not be downloaded.* save it as {place}"):
        fetch(published)
    place.write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match="does not have the checksum"):
        fetch(published)
    place.write_bytes(CONTENT)
    assert fetch(published) == CONTENT


@pytest.mark.parametrize("suffix", ["tar", "zip"])
@pytest.mark.parametrize("name", ["../out", "top/../../out", "..\\out", "absolute", "link"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, suffix, name):
    entries = {"absolute": [str(tmp_path / "out")], "link": ["link", "link/out"]}.get(name, [name])
    archive = tmp_path / f"a.{suffix}"
    with tarfile.open(archive, "w") if suffix == "tar" else zipfile.ZipFile(archive, "w") as opened:
        for entry in entries:
            if suffix == "tar":
                member = tarfile.TarInfo(entry)
                member.type, member.linkname = (tarfile.SYMTYPE, "..") if entry == "link" else (tarfile.REGTYPE, "")
                opened.addfile(member, io.BytesIO())
            else:
                member = zipfile.ZipInfo(entry)
                member.external_attr = (stat.S_IFLNK if entry == "link" else stat.S_IFREG) << 16
                opened.writestr(member, "..")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="is a link or leads outside"):
        unpack(archive, tmp_path / "inside", unreported)
    assert set(tmp_path.rglob("*")) == before | {tmp_path / "inside"}
