"""The one shape of a call, shared by every way in, policy and backend."""
