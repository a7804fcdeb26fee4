"""The plugins and the tour that `cordis demo` runs."""
