"""A process that writes until it is killed, and prints each case once it is acknowledged."""

import sys
from itertools import count

from helpers import WordEmbedder, open_ledger

store, name, chore = sys.argv[1:]
ledger = open_ledger(store, embedder=WordEmbedder())
workspace = ledger._workspace
chores = {
    "none": lambda: None,
    "compact": workspace.writer._tidy,
    "refit": ledger.calibrate,
    "backfill": ledger.embeddings.update,
}
for number in count():
    with ledger.batch():
        case = ledger.case(f"{name}-{number}", f"text of {name} {number}")
        for source in "abc":
            case.propose(source, "xy"[(number + ord(source)) % 3 == 0], 0.8)
    case.decide()
    case.resolve("x")
    print(case.id, flush=True)
    chores[chore]()
