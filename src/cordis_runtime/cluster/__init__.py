"""Talking to Consul, etcd and Kubernetes, as both gateways and plugins do."""
