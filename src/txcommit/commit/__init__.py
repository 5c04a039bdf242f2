"""Everything that writes: the protocol, the journal, recovery and history."""
