"""The only code that knows a wire format going out to a plugin."""
