"""An MCP server over the public API. It needs the extra `mcp`."""

from txcommit.mcp.server import serve

__all__ = ["serve"]
