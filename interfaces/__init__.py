"""The command line, the demo, HTTP and MCP. They parse, call and render."""
