"""Evidence about a staged revision. Only `run` and `log` load before a check is used."""
