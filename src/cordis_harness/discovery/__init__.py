"""Finds plugins among the services of Consul, etcd or Kubernetes."""
