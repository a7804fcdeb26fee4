"""What the gateway and plugins both run on: HTTP, logs, timers, YAML and cluster clients."""
