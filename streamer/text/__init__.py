"""Text processing: tokenization, the term dictionary, stop words, text classification and search terms."""
