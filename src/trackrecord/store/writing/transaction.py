"""What a plan works with: the store at one version, and what it has staged so far."""

from datetime import datetime

from trackrecord.store.casefile import CaseFile
from trackrecord.store.log.head import Head
from trackrecord.store.log.log import Log
from trackrecord.store.log.staging import Staging


class Transaction(Staging):
    def __init__(self, log: Log, head: Head, now: datetime) -> None:
        super().__init__(log, head, now)
        self._files: dict[str, CaseFile] = {}

    def case(self, case_id: str) -> CaseFile:
        self.fetch([case_id])
        rows = self._by_key[case_id]
        file = self._files.get(case_id) or CaseFile(case_id, [])
        self._files[case_id] = file = file.plus(rows[len(file.rows) :])
        return file

    def roll_back(self, kept: int) -> None:
        if kept < len(self.staged):
            self._files.clear()
        super().roll_back(kept)
