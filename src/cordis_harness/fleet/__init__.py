"""Where plugins run and how they are found."""
