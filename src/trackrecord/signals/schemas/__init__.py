"""JSON Schemas of typed answers, and the validation of facts against them."""
