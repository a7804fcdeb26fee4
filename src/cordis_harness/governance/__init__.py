"""Keys, access and the provable record."""
