import os
import stat
import sys

import pytest
from numba.core import caching

from cqa_runtime import CqaError
from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.files import open_output, refuse_overwrite


@pytest.mark.parametrize(
    "membership, files, cpus",
    [
        ("0::/a/b/c", {"cpu.max": "800000 100000", "a/cpu.max": "250000 100000", "a/b/c/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "200000 100000", "z/cpu.max": "1 100000"}, 2),
        ("4:cpu,cpuacct:/a\n3:memory:/z", {"cpu/a/cpu.cfs_quota_us": "500000", "cpu/a/cpu.cfs_period_us": "100000"}, 5),
        ("4:cpu:/seen/from/outside", {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("0::/a", {}, 64),
    ],
)
def test_the_smallest_quota_above_the_process_counts(membership, files, cpus, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == cpus


def test_kernels_compile_where_no_folder_is_writable(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert cached_njit(nogil=True)(lambda number: number + 1)(2) == 3


def test_the_folder_is_synced_once_the_file_has_its_name(tmp_path, monkeypatch):
    synced = []

    def record(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (tmp_path / "out").exists()))

    monkeypatch.setattr(os, "fsync", record)
    with open_output(tmp_path / "out") as stream:
        stream.write(b"whole")
    assert synced == [(False, False), (True, True)]


@pytest.fixture
def questions(tmp_path):
    (tmp_path / "q.txt").write_text("Why is my loaf flat?\n")
    (tmp_path / "old results").write_text('{"id": "1"}\n')
    return tmp_path / "q.txt"


def test_no_other_name_of_an_input_is_overwritten(questions, monkeypatch):
    os.link(questions, questions.with_name("link"))
    with pytest.raises(CqaError, match="also an input"):
        refuse_overwrite([questions], [questions.with_name("link")])
    with questions.open() as redirected, pytest.raises(CqaError, match="also an input"):
        monkeypatch.setattr(sys, "stdin", redirected)
        refuse_overwrite(["-"], [questions])
    with questions.open("a") as appended, monkeypatch.context() as patch, pytest.raises(CqaError, match="redirected"):
        patch.setattr(sys, "stdout", appended)
        refuse_overwrite([questions], [None])


def test_a_file_that_is_being_piped_in_is_not_overwritten(questions, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, questions.read_bytes())
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        refuse_overwrite(["-"], [questions.with_name("old results")])
        with pytest.raises(CqaError, match="also an input"):
            refuse_overwrite(["-"], [questions])
        assert pipe.read() == "Why is my loaf flat?\n"
