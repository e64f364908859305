"""Saving loses nothing, and a file that is not sound is refused by name."""

import errno
import json
import os
import stat
import zipfile
import zlib

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.files.disk import File
from tensorviz.files.traces import archive
from tests.files.traces.answers import answers
from tests.widgets import traces


@pytest.fixture
def saved(tmp_path):
    trace = tv.trace(traces.diverging, 50, memory=2**16)
    trace.save(tmp_path / "run.tvtrace")
    return tmp_path / "run.tvtrace"


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def rewrite(path, members, checksums=False):
    if checksums:
        manifest = json.loads(members["tvtrace.json"])
        manifest["members"] = {
            n: [len(members[n]), zlib.crc32(members[n])] for n in manifest["members"]
        }
        members = members | {"tvtrace.json": json.dumps(manifest)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(name, data)


def test_a_mutated_file_gives_the_same_answers_or_is_refused_by_name(saved):
    rng, whole, expected = np.random.default_rng(0), saved.read_bytes(), answers(tv.load(saved), 3)
    refused = 0
    for _ in range(300):
        data, at = bytearray(whole), int(rng.integers(len(whole)))
        match rng.integers(4):
            case 0:
                del data[at:]
            case 1:
                data[at:at] = rng.bytes(int(rng.integers(1, 9)))
            case 2:
                data[at : at + 40] = bytes(40)
            case _:
                data[at] ^= 1 << int(rng.integers(8))
        saved.write_bytes(data)
        try:
            assert answers(tv.load(saved), 3) == expected
        except tv.TensorvizError as error:
            assert "run.tvtrace" in str(error)
            refused += 1
    assert refused > 200


def test_a_member_that_was_edited_or_lost_is_refused(saved):
    members = members_of(saved)
    for name in members:
        for changed in (
            members | {name: members[name][:-1] + b"?"},
            {n: x for n, x in members.items() if n != name},
        ):
            rewrite(saved, changed)
            with pytest.raises(tv.TensorvizError, match=r"run\.tvtrace: .*damaged"):
                tv.load(saved)


def test_a_file_that_was_unpacked_and_zipped_again_opens(saved):
    expected = answers(tv.load(saved), 3)
    rewrite(saved, members_of(saved) | {"__MACOSX/._steps.npy": b"x"})
    assert answers(tv.load(saved.rename(saved.with_suffix(".zip"))), 3) == expected


def test_a_newer_file_is_refused(saved):
    members = members_of(saved)
    rewrite(saved, members | {"tvtrace.json": json.dumps({"version": archive.VERSION + 1})})
    with pytest.raises(ValueError, match=r"run\.tvtrace: a newer tensorviz wrote it.*Upgrade"):
        tv.load(saved)


def test_an_oversized_file_is_refused_unread(saved):
    rewrite(saved, members_of(saved) | {"tvtrace.json": b" " * (2**24 + 1)})
    with pytest.raises(ValueError, match=r"run\.tvtrace: it is too large"):
        tv.load(saved)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('["Context",', '["os.system",'),
        ('"shape",["tuple",2,3]', '"shape",["tuple",1000000000,1000000000]'),
        ('["dtype","<f4"]', '["dtype","|O"]'),
        ('["array","<f4"', '["array","|O"'),
    ],
)
def test_a_forged_file_makes_no_other_objects(saved, old, new):
    members = members_of(saved)
    assert old.encode() in members["objects.json"]
    forged = members["objects.json"].replace(old.encode(), new.encode())
    rewrite(saved, members | {"objects.json": forged}, checksums=True)
    with pytest.raises(tv.TensorvizError, match=r"run\.tvtrace"):
        np.asarray(tv.load(saved).steps[-1].outputs[0])


def test_forged_steps_cannot_form_a_circle(saved):
    members = members_of(saved)
    operands = bytearray(members["operands.npy"])
    operands[-24:-16] = operands[-8:]  # The last step takes its own output.
    rewrite(saved, members | {"operands.npy": bytes(operands)}, checksums=True)
    with pytest.raises(ValueError, match="out of order"):
        tv.load(saved)


def test_numbers_are_read_only_when_they_are_needed(tmp_path, monkeypatch):
    trace = tv.trace(lambda x: np.log(np.sin(np.cos(x)) - 2), np.ones(2**18))
    trace.save(tmp_path / "run.tvtrace")
    read, fill = [], File.fill
    monkeypatch.setattr(File, "fill", lambda *args: (read.append(len(args[2][0])), fill(*args)))
    loaded = tv.load(tmp_path / "run.tvtrace")
    assert (str(loaded), read) == (str(trace), [])
    np.testing.assert_equal(np.asarray(loaded.steps[0].outputs[0]), np.cos(np.ones(2**18)))
    assert 2**21 < sum(read) < 2**22


@pytest.mark.parametrize("suffix", [".tvtrace", ".html"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_save_leaves_the_older_file_whole(tmp_path, monkeypatch, suffix, error):
    def fail(_):
        raise error

    path = tmp_path / f"run{suffix}"
    tv.trace(traces.entropy).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)) as caught:
        tv.trace(traces.standardised).save(path)
    assert (
        isinstance(error, KeyboardInterrupt)
        or str(caught.value) == f"Cannot write {path}: No space left."
    )
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_saving_keeps_a_link_and_the_permissions(saved):
    saved.chmod(0o600)
    (link := saved.with_name("latest.tvtrace")).symlink_to(saved)
    tv.trace(traces.entropy).save(link)
    assert (link.is_symlink(), stat.S_IMODE(saved.stat().st_mode)) == (True, 0o600)
    assert tv.load(saved).origin().source == "p * bits"


def test_a_loaded_trace_can_be_saved_over_its_own_file(saved):
    loaded = tv.load(saved)
    expected = answers(tv.load(saved), 3)
    loaded.save(saved)
    assert answers(tv.load(saved), 3) == answers(loaded, 3) == expected


@pytest.mark.parametrize(
    ("path", "kind", "words"),
    [
        ("run.npz", ValueError, r"\.tvtrace"),
        (3, TypeError, "path"),
        ("no/run.tvtrace", OSError, "Cannot write"),
    ],
)
def test_a_bad_path(tmp_path, monkeypatch, path, kind, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind, match=words) as caught:
        tv.trace(traces.entropy).save(path)
    assert isinstance(caught.value, tv.TensorvizError)
