"""Altair charts of the frames that `ledger.reports` returns."""
