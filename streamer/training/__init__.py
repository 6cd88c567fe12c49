"""Training of the collective linker, and the logistic regression that all linking methods share."""
