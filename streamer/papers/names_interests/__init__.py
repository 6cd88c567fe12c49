"""The method of "Behavioral Habits-Based User Identification Across Social Networks"."""
