"""What other processes do to a store while a test looks on."""

from itertools import count

from filelock import FileLock
from helpers import WordEmbedder, open_ledger

from trackrecord.store.log import tail


def write_until_killed(pipe, store, name, chore):
    """Sends each case once it is acknowledged. Its chore leaves copies beside the store."""
    ledger = open_ledger(store, embedder=WordEmbedder())
    tail.MOST_ROWS = 25  # So that many kills come during a move to the table.

    def erase():
        with ledger.batch():
            ledger.case(doomed := f"doomed-{name}-{number}", f"text of {doomed}").propose("a", "x")
        ledger.erase([doomed])
        pipe.send(doomed)

    def restore():
        ledger.backup(copy := store.parent / f"backup-{name}-{number}")
        open_ledger(copy).backup(store.parent / f"restored-{name}-{number}")

    chores = {
        "compact": ledger.cases.writer.log.tidy,
        "close": ledger.close,
        "refit": ledger.calibrate,
        "backfill": ledger.embeddings.update,
        "erase": erase,
        "restore": restore,
    }
    for number in count():
        with ledger.batch():
            case = ledger.case(f"{name}-{number}", f"text of {name} {number}")
            for source in "abc":
                case.propose(source, "xy"[(number + ord(source)) % 3 == 0], 0.8)
        case.decide()
        case.resolve("x")
        pipe.send(case.id)
        chores[chore]()


def replace_edges(pipe, store, agent, count, read):
    """Waits for the word to start, and sends how many of its updates won."""
    graph, voice = open_ledger(store).graph, {"agent": agent, "task": "t", "replaces": read}
    pipe.send("ready")
    pipe.recv()
    edges = [graph.assert_edge(f"s{n}", "runs_on", agent, **voice) for n in range(count)]
    pipe.send(sum(edge.status == "active" for edge in edges))


def hold_the_lock(pipe, store):
    with FileLock(store / "locks" / "write"):
        pipe.send("held")
        pipe.recv()
