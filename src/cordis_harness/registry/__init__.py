"""Where runtime overrides and discovered plugins are kept."""
