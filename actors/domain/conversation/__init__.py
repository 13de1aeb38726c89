"""What a conversation is made of, what its record holds, and what a model is shown of it."""
