"""Authority, workspaces, owner records and status."""
