"""One-to-one assignment: the candidate graph, constraints, normalisation, the stable matching and its outputs."""
