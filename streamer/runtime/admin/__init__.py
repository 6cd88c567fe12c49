"""Operator-facing access to a deployment: status, diagnostics, barriers, dead letters and ACL rules."""
