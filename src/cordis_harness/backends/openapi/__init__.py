"""Existing HTTP services that have an OpenAPI 3 document."""
