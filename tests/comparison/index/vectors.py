"""Converts between the packed sparse vectors of the kernels and dicts from term to weight code."""

import math

import numpy as np

from tests.comparison.candidates import create_ragged

TERM_BITS = 26
WEIGHT_CODE_BITS = 6
MAX_WEIGHT_CODE = (1 << WEIGHT_CODE_BITS) - 1
MIN_WEIGHT = 0.25
WEIGHT_CODES_PER_NAT = 12


def encode_weight(weight):
    return min(max(round(WEIGHT_CODES_PER_NAT * math.log(weight / MIN_WEIGHT)), 0), MAX_WEIGHT_CODE)


def decode_weight(weight_code):
    return MIN_WEIGHT * math.exp(weight_code / WEIGHT_CODES_PER_NAT)


def compute_norm(vector):
    return math.hypot(*map(decode_weight, vector.values()))


def encode_vectors(vectors):
    rows = [[term << WEIGHT_CODE_BITS | vector[term] for term in sorted(vector)] for vector in vectors]
    return create_ragged(rows, np.uint32)
