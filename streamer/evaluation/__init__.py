"""Measures the accuracy of each method on a data set: splits, experiments, metrics and the report."""
