"""One module per page, each with a `draw(context)`."""
