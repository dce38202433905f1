"""Read-only figures, as frames. `trackrecord.charts` draws them."""
