"""The client of a server, and the scorer that decides in an application's own process."""
