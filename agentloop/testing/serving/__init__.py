"""The scripted provider over HTTP, in each wire format."""
