"""The store under parallel writers, kills, damage and a read-only disk."""

import errno
import multiprocessing
import os
import signal
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.configs import lookup, store
from lucid_triton.configs.store import TuningWarning

from .samples import WIDTHS, entry, padding

pytestmark = pytest.mark.filterwarnings("error::lucid_triton.configs.store.TuningWarning")


def forked(job, *arguments):
    process = multiprocessing.get_context("fork").Process(target=job, args=arguments)
    process.start()
    return process


def origin():
    return lookup.choose(padding(), torch.device("cpu")).origin


def test_parallel_writers_lose_nothing_and_a_reader_sees_no_half():
    shared = entry()

    def write(writer):
        for number in range(25):
            store.save(replace(shared, transfer=f"{writer}-{number}"))
            store.save(replace(shared, name=f"writer {writer}"))

    writers = [forked(write, writer) for writer in range(4)]
    while any(writer.is_alive() for writer in writers):
        store.everything()
    assert [writer.exitcode for writer in writers] == [0] * 4
    expected = {shared.transfer, *(f"{writer}-{number}" for writer in range(4) for number in range(25))}
    store.refresh()
    assert {stored.transfer for stored in store.tuned(shared.structure)} == expected


def test_another_process_is_seen_on_a_refresh_and_no_file_is_touched_until_then(h100, monkeypatch):
    structure = padding().describe()
    assert origin() == "heuristic" and not store.has_entries()
    forked(store.save, entry()).join()
    with monkeypatch.context() as patch:
        for name in ("stat", "scandir"):
            patch.delattr(os, name)
        before = origin()
    assert before == "heuristic"
    store.refresh()
    assert origin() == "tuned" and store.has_entries(structure) and not store.has_entries("[copy], 1-byte elements")
    forked(store.remove).join()
    assert lucid.explain("pad", torch.empty(4096, 300, dtype=torch.int32), WIDTHS).forward[0].origin == "heuristic"


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_entry():
    old, new = entry(), entry(cache="evict")
    store.save(old)

    def write_half_and_die(path, text, **options):
        path.write_bytes(text[: len(text) // 2].encode())
        os.kill(os.getpid(), signal.SIGKILL)

    def doomed():
        Path.write_text = write_half_and_die
        store.save(new)

    (writer := forked(doomed)).join()
    assert writer.exitcode == -signal.SIGKILL and len(list(store.root().glob("*/*"))) == 2
    assert store.everything() == [old]
    assert store.remove() == 1 and not list(store.root().glob("*/*"))


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:300],
    "binary": lambda data: bytes(range(256)),
    "nested": lambda data: b"[" * 100_000,
    "wrong type": lambda data: data.replace(b'"exact": true', b'"exact": "yes"'),
    "newer": lambda data: data.replace(b'"version": 1', b'"version": 2'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_with_one_warning(h100, damage):
    store.save(entry())
    (path,) = store.root().glob("*/*.json")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert origin() == origin() == "heuristic"
        store.save(entry(padding(rows=5000)))
        assert origin() == "nearest"
    assert [warning.category for warning in caught] == [TuningWarning] and str(path) in str(caught[0].message)
    store.save(entry())
    assert origin() == "tuned"


@pytest.fixture
def freeze(monkeypatch, cache):
    """Permissions would not stop root, so this refuses writes as a read-only mount does."""

    def refusing(real):
        def refuse(path, *arguments, **options):
            if cache in (path, *path.parents):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return real(path, *arguments, **options)

        return refuse

    return lambda: [monkeypatch.setattr(Path, name, refusing(getattr(Path, name))) for name in ("mkdir", "write_text")]


def test_a_read_only_cache_serves_its_entries_and_new_ones_last_for_the_process(h100, freeze):
    store.save(entry())
    freeze()
    assert origin() == "tuned"
    with pytest.warns(TuningWarning, match="only for this process") as caught:
        for rows in (64, 3):
            store.keep(entry(padding(rows, 10)))
    assert len(caught) == 1 and len(store.everything()) == 1
    assert lucid.explain("pad", torch.ones(64, 10, dtype=torch.int32), WIDTHS).forward[0].origin == "tuned"


def test_a_sweep_refuses_a_read_only_cache_before_any_work(kernel_device, freeze, command):
    freeze()
    output = command("tune", "--only", "bool_mask", status=2)
    assert "(Read-only file system); set LUCID_TRITON_CACHE" in output and "[1/" not in output
