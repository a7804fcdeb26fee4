"""Tools that change: their definitions, what differs, and `cordis.lock`."""
