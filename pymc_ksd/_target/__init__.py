"""All that is known of the posterior, whether it came from a model or from a bare function."""
