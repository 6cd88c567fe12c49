"""The fields of an interest vector: the kinds of term that an account's entries yield."""

FIELD_COUNT = 4
WORD_FIELD, BIGRAM_FIELD, ENTITY_FIELD, TIME_BUCKET_FIELD = range(FIELD_COUNT)
