"""Character and token n-grams of entries, which only a small population can afford."""
