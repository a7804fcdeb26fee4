"""Where runs, credentials and managed keys are stored: SQLite, or a shared PostgreSQL."""
