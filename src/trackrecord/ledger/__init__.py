"""`Ledger`, `Case` and the areas that hang off them."""
