"""How large the context is, and what to keep, mask and summarise."""
