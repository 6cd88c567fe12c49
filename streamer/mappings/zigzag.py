"""The zigzag-encoded integers of variable length that Avro and Confluent's Protobuf header use."""


def read_zigzag_integer(payload: bytes, offset: int, max_bit_count: int = 64) -> tuple[int, int]:
    """Return the integer at `offset`, and the offset that follows it."""
    byte = payload[offset]
    encoded = byte & 0x7F
    shift = 0
    while byte > 0x7F:
        offset += 1
        shift += 7
        if shift >= max_bit_count:
            raise ValueError(f"the integer has more than {max_bit_count} bits")
        byte = payload[offset]
        encoded |= (byte & 0x7F) << shift
    return (encoded >> 1) ^ -(encoded & 1), offset + 1
