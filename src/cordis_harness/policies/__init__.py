"""Rules that wrap a Service. No I/O; the clock and randomness are passed in."""
