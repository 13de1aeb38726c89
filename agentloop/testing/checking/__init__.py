"""Judge any program by how it meets the common faults of a provider."""
