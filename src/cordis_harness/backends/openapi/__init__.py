"""Existing HTTP services that have an OpenAPI 3 or Swagger 2.0 document."""
