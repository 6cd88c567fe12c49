"""Conversions between Python lists and arrays."""

import numpy as np

from streamer.arrays import Ragged


def build_int_array(values):
    return np.array(values, np.int64)


def build_ragged(lists):
    sizes = build_int_array([len(row) for row in lists])
    return Ragged.from_sizes(sizes, build_int_array([item for row in lists for item in row]))


def convert_to_lists(ragged, row_count=None):
    if row_count is None:
        row_count = len(ragged.size)
    return [ragged.get_row(i).tolist() for i in range(row_count)]
