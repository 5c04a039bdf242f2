"""txcommit as the file tools of agent frameworks. Each module needs the extra of its name."""
