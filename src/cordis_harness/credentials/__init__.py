"""Tokens for backends: the gateway's own, those made from a caller's, and each user's."""
