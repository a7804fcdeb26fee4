"""Turns a configuration into Kubernetes manifests."""
