"""The audit log: a hash chain of records, with signed checkpoints."""
