"""Masks the identifiers among an account's attributes, for display."""

from collections.abc import Mapping

import msgspec
import numpy as np

from streamer.comparison.attributes.extraction import NAMES_COLUMN, VALUES_COLUMN, extract_attribute_columns
from streamer.comparison.attributes.store import AttributeStore
from streamer.comparison.attributes.tokens import IDENTIFIER
from streamer.settings import MASK, AttributeSettings
from streamer.state.attributes import decode_attributes
from streamer.state.custom_attributes import CUSTOM_PREFIX, CustomAttributes, select_custom_attributes


def mask_identifiers(encoded_account: bytes, declarations: Mapping[str, AttributeSettings]) -> CustomAttributes:
    """Return an account's attributes. An identifier's values are MASK, as are those that are never compared."""
    fields = decode_attributes(encoded_account)
    # Without the profile's fields, the attributes of an inactive or undiscoverable account are extracted too.
    custom_fields = {field: value for field, value in fields.items() if field.startswith(CUSTOM_PREFIX)}
    columns = extract_attribute_columns([msgspec.msgpack.encode(custom_fields)])
    store = AttributeStore(declarations)
    store.update_accounts(np.zeros(1, np.int64), columns[NAMES_COLUMN], columns[VALUES_COLUMN], account_count=1)
    items = store.view.items.get_row(0)
    visible_fields = np.setdiff1d(items["field"], items["field"][items["flags"] & IDENTIFIER > 0])
    visible_names = {store.field_names[field] for field in visible_fields}
    return {
        name: values if name in visible_names else [MASK] * len(values)
        for name, values in select_custom_attributes(fields).items()
    }
