"""The files that `link`, `similar` and `export` write."""

from streamer.export.output_directory import (
    TABLE_FORMATS,
    TableFormat,
    list_link_tables,
    prepare_output_directory,
    write_link_results,
    write_pairs,
)
from streamer.export.tables import ProfileLookup

__all__ = [
    "TABLE_FORMATS",
    "ProfileLookup",
    "TableFormat",
    "list_link_tables",
    "prepare_output_directory",
    "write_link_results",
    "write_pairs",
]
