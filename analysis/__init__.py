"""Fits, the error bound, backtests and reports: history in, frames and calibrations out."""
