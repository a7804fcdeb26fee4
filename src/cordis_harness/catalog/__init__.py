"""Plugins, their replicas and health, and the stack that serves each method."""
