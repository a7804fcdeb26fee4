"""Calls that outlive their caller: stored runs, idempotency keys and approval."""
