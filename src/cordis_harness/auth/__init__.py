"""Authentication, access checks, and the gateway's own keys."""
