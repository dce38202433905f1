"""The MCP server, and its tools for sources and for reviewers."""
