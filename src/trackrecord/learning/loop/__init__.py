"""The loop that runs itself: it watches, sets the rate of audits, refits, and says how it is doing."""
