"""Calls every operation of real OpenAPI documents through a gateway, against a stand-in."""
