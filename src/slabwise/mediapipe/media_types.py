__all__ = ["dtype"]


class dtype:
    """Element types, as names that NumPy knows."""

    UINT8, UINT16, UINT32, UINT64 = "uint8", "uint16", "uint32", "uint64"
    INT8, INT16, INT32, INT64 = "int8", "int16", "int32", "int64"
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = "float16", "bfloat16", "float32", "float64"
    NDT = None  # no type given: the data keeps its own
