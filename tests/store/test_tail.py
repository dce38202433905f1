"""The newest commits of a local store wait in SQLite. No caller can tell, except by the speed."""

import shutil
import sqlite3
from contextlib import closing

import lance
import polars as pl
import pytest
from helpers import files, open_ledger, python, simulated, stored_anywhere

from trackrecord import StoreError
from trackrecord.store.log import tail
from trackrecord.store.log.table import LogTable
from trackrecord.store.log.tail_file import TailFile


def in_lance(store):
    rows = pl.from_arrow(lance.dataset(store / "log.lance").to_table(["kind", "key"]))
    return rows.filter(kind="signal")["key"].sort().to_list()


def write(ledger, *names):
    for name in names:
        ledger.case(name, f"text of {name}").propose("m", "x", 0.9)


def test_a_closed_store_has_every_record_in_lance_and_needs_no_other_file(store, tmp_path):
    with open_ledger(store) as ledger:
        write(ledger, "a", "b")
        assert in_lance(store) == []
    assert in_lance(store) == ["a", "b"]
    shutil.copytree(store / "log.lance", tmp_path / "copy/log.lance")
    assert open_ledger(tmp_path / "copy").verify() == ledger.verify()
    write(ledger, "c")
    assert len(open_ledger(store).history()) == 3


def test_a_process_that_exits_closes_the_stores_that_it_wrote_to(store):
    python("Ledger(sys.argv[1]).case('a').propose('m', 'x')", store)
    assert in_lance(store) == ["a"]


def test_a_full_tail_moves_and_every_version_reads_as_before(ledger, store, monkeypatch):
    monkeypatch.setattr(tail, "MOST_ROWS", 11)
    other, seen = open_ledger(store), {}
    for number in range(12):
        case = (ledger, other)[number % 3 == 0].case(f"c{number % 5}")
        case.propose(f"m{number}", "x", 0.9)
        case.decide()
        seen[ledger.version] = other.history()
    assert 0 < len(in_lance(store)) < 12
    for reader in (ledger, other, open_ledger(store)):
        assert all(reader.history(version=at).equals(rows) for at, rows in seen.items())
        assert reader.verify().problems == ()


@pytest.mark.parametrize(("owner", "step"), [(LogTable, "add"), (TailFile, "forget")])
def test_a_crash_in_a_move_loses_and_doubles_nothing(ledger, store, monkeypatch, owner, step):
    def crash(*_):
        raise KeyboardInterrupt

    write(ledger, "a", "b")
    with monkeypatch.context() as patched:
        patched.setattr(owner, step, crash)
        with pytest.raises(KeyboardInterrupt):
            ledger.close()
    with open_ledger(store) as reopened:
        write(reopened, "c")
    assert (in_lance(store), ledger.verify().problems) == (["a", "b", "c"], ())


def test_an_erasure_reaches_the_tail_its_journal_and_what_others_remember(ledger, store):
    other = open_ledger(store)
    write(ledger, "moved")
    ledger.close()
    write(ledger, "waiting", "kept")
    assert [other.case(name).details.text for name in ("moved", "waiting")] != [None, None]
    assert stored_anywhere(store, "text of waiting")
    ledger.erase(["moved", "waiting"])
    assert not any(stored_anywhere(store, f"text of {name}") for name in ("moved", "waiting"))
    assert [other.case(name).signals for name in ("moved", "waiting")] == [[], []]
    assert other.history()["text"].to_list() == ["text of kept"]


def test_a_backup_has_the_tail(ledger, tmp_path):
    ledger.import_tables(simulated(2))
    write(ledger, "new")
    assert ledger.backup(tmp_path / "copy").hash == ledger.verify().hash
    assert "new" in in_lance(tmp_path / "copy")


def test_reading_the_files_of_an_open_store_loses_no_later_write(ledger, store):
    """Closing a file drops all the process's POSIX locks on it, so others take SQLite's journal for unused."""
    write(ledger, "a")
    files(store)
    python("Ledger(sys.argv[1]).case('b').propose('m', 'x')", store)
    write(ledger, "c")
    assert python("print(len(Ledger(sys.argv[1]).history()))", store) == "3\n"


def change(store, statement):
    with closing(sqlite3.connect(store / "tail.sqlite")) as database, database:
        database.execute(statement)


def test_verify_notices_an_altered_tail(ledger, store):
    write(ledger, "a")
    change(store, "UPDATE commits SET rows = CAST(replace(rows, 'text of', 'word of') AS BLOB)")
    assert "has altered content" in open_ledger(store).verify().problems[0]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM commits WHERE seq = 2", "UPDATE commits SET rows = x'00' WHERE seq = 2"],
)
def test_a_tail_with_a_gap_is_named_as_damage(ledger, store, statement):
    write(ledger, "a", "b")
    change(store, statement)
    with pytest.raises(StoreError, match=r"damaged.*restore a backup"):
        open_ledger(store).history()


def test_a_process_refuses_to_go_on_once_its_tail_is_gone(ledger, store):
    write(ledger, "a")
    for path in store.glob("tail.sqlite*"):
        path.unlink()
    with pytest.raises(StoreError, match="replaced"):
        write(ledger, "b")
