"""The scripted provider over HTTP, in the OpenAI and the Anthropic wire format."""
