"""The types of a call, shared by every way in, layer and backend."""
