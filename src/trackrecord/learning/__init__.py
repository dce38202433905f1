"""What a store learns from its outcomes: calibrations, certified bounds, breaches and requests for labels."""
