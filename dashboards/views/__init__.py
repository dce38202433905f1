"""One module per page, with a `draw(context)`, and a `prepare(reports)` if it shows figures."""
