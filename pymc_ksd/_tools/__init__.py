"""Better means, thinning, weights, the witness and the spectrum, for input that is checked."""
