"""Term counts, sparse TF-IDF vectors, and the inverted index that generates candidates from them."""
