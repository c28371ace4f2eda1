"""The potential behind snapshots in time."""
