"""Evidence from the parts of names that correspond in other matches: translations, transcriptions and nicknames."""
