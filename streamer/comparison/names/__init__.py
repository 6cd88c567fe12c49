"""The comparison of handles and display names."""
