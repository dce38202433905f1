"""The HTTP and MCP servers. They parse a request, call `Access`, and render its result."""
