"""The masking of identifiers."""

import msgspec
import pytest

from streamer.comparison.attributes.masking import mask_identifiers
from streamer.settings import AttributeSettings
from streamer.state.custom_attributes import CustomAttributeEncoder


@pytest.mark.parametrize("is_discoverable", [True, False])
def test_declared_inferred_and_formerly_declared_identifiers_are_masked(is_discoverable):
    identifier = AttributeSettings(type="identifier")
    attributes = {"member": "gold", "former": "x", "contact": "ann@example.org", "device": ["d1", "d7"], "city": "Oslo"}
    encoder = CustomAttributeEncoder(b"", {"member": identifier, "former": identifier})
    fields = {field: (1, value) for field, value in encoder.encode_fields(attributes)}
    fields["discoverable"] = (1, is_discoverable)
    assert mask_identifiers(msgspec.msgpack.encode(fields), {"member": identifier}) == {
        "member": ["***"],
        "former": ["***"],
        "contact": ["***"],
        "device": ["***", "***"],
        "city": ["Oslo"],
    }
