"""The HTTP API, and the guard that it shares with MCP over HTTP."""
