"""The numbers that the TFLite schema gives to operators, types and options."""

from typing import NamedTuple

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3

# In the order of their codes.
_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
    LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD
    REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE
    RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
    RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD
    STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP
    STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE
    STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE
    STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW
    STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
OPERATOR_NAMES = tuple(_OPERATORS.split())
OPERATOR_CODES = {name: code for code, name in enumerate(OPERATOR_NAMES)}

_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""
TENSOR_TYPES = tuple(_TYPES.split())
_NUMPY_TYPES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128
"""
NUMPY_TYPES = frozenset(_NUMPY_TYPES.split())

PADDINGS = ("SAME", "VALID")
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")


class Option(NamedTuple):
    """A field of an options table."""

    name: str
    kind: str  # a struct format; "[i" is a vector of int32, and "" a field that is not read
    default: float = 0
    names: tuple[str, ...] = ()  # of an enumeration's values
    rare: bool = False  # left out of `Operator.options` while it has its default


class OptionsTable(NamedTuple):
    code: int  # in the BuiltinOptions union
    fields: tuple[Option, ...]


def _table(code: int, *fields: Option) -> OptionsTable:
    return OptionsTable(code, fields)


def _ints(names: str, default: int = 0) -> list[Option]:
    return [Option(name, "i", default) for name in names.split()]


def _flags(names: str) -> list[Option]:
    return [Option(name, "?") for name in names.split()]


def _floats(names: str) -> list[Option]:
    return [Option(name, "f") for name in names.split()]


def _type(name: str, default: int = 0) -> Option:
    return Option(name, "b", default, TENSOR_TYPES)


_PADDING = Option("padding", "b", names=PADDINGS)
_WINDOW = [_PADDING, *_ints("stride_w stride_h")]
_DILATION = _ints("dilation_w_factor dilation_h_factor", 1)
_ACTIVATION = Option("fused_activation_function", "b", names=ACTIVATIONS)
_BIAS_TYPE = Option("quantized_bias_type", "b", names=TENSOR_TYPES, rare=True)
_ASYMMETRIC = Option("asymmetric_quantize_inputs", "?", rare=True)
_POT_SCALE = Option("pot_scale_int16", "?", True, rare=True)
_CORNERS = _flags("align_corners half_pixel_centers")
_UNREAD = Option("", "")
_POOL = _table(5, *_WINDOW, *_ints("filter_width filter_height"), _ACTIVATION)
_REDUCER = _table(27, *_flags("keep_dims"))
_WEIGHTS_FORMAT = Option("weights_format", "b", names=("DEFAULT", "SHUFFLED4x16INT8"), rare=True)

# An operator that is not here can be written only if its options are empty, as most are.
OPTIONS: dict[str, OptionsTable] = {
    "CONV_2D": _table(1, *_WINDOW, _ACTIVATION, *_DILATION, _BIAS_TYPE),
    "DEPTHWISE_CONV_2D": _table(2, *_WINDOW, *_ints("depth_multiplier"), _ACTIVATION, *_DILATION),
    "AVERAGE_POOL_2D": _POOL,
    "MAX_POOL_2D": _POOL,
    "L2_POOL_2D": _POOL,
    "FULLY_CONNECTED": _table(
        8, _ACTIVATION, _WEIGHTS_FORMAT, *_flags("keep_num_dims"), _ASYMMETRIC, _BIAS_TYPE
    ),
    "SOFTMAX": _table(9, *_floats("beta")),
    "CONCATENATION": _table(10, *_ints("axis"), _ACTIVATION),
    "ADD": _table(11, _ACTIVATION, _POT_SCALE),
    "L2_NORMALIZATION": _table(12, _ACTIVATION),
    "LOCAL_RESPONSE_NORMALIZATION": _table(13, *_ints("radius"), *_floats("bias alpha beta")),
    "RESIZE_BILINEAR": _table(15, _UNREAD, _UNREAD, *_CORNERS),
    "RESHAPE": _table(17, Option("new_shape", "[i")),
    "SPACE_TO_DEPTH": _table(19, *_ints("block_size")),
    "MUL": _table(21, _ACTIVATION),
    "GATHER": _table(23, *_ints("axis batch_dims")),
    "MEAN": _REDUCER,
    "SUM": _REDUCER,
    "REDUCE_PROD": _REDUCER,
    "REDUCE_MAX": _REDUCER,
    "REDUCE_MIN": _REDUCER,
    "REDUCE_ANY": _REDUCER,
    "REDUCE_ALL": _REDUCER,
    "SUB": _table(28, _ACTIVATION, _POT_SCALE),
    "DIV": _table(29, _ACTIVATION),
    "SQUEEZE": _table(30, Option("squeeze_dims", "[i")),
    "STRIDED_SLICE": _table(
        32,
        *_ints("begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"),
        Option("offset", "?", rare=True),
    ),
    "SPLIT": _table(35, *_ints("num_splits")),
    "CAST": _table(
        37, _type("in_data_type")._replace(rare=True), _type("out_data_type")._replace(rare=True)
    ),
    "ARG_MAX": _table(40, _type("output_type")),
    "TRANSPOSE_CONV": _table(49, *_WINDOW, _ACTIVATION, _BIAS_TYPE),
    "SPARSE_TO_DENSE": _table(50, *_flags("validate_indices")),
    "SHAPE": _table(55, _type("out_type")),
    "ARG_MIN": _table(57, _type("output_type")),
    "FAKE_QUANT": _table(58, *_floats("min max"), *_ints("num_bits"), *_flags("narrow_range")),
    "PACK": _table(59, *_ints("values_count axis")),
    "ONE_HOT": _table(61, *_ints("axis")),
    "UNPACK": _table(64, *_ints("num axis")),
    "RESIZE_NEAREST_NEIGHBOR": _table(74, *_CORNERS),
    "LEAKY_RELU": _table(75, *_floats("alpha")),
    "MIRROR_PAD": _table(77, Option("mode", "b", names=("REFLECT", "SYMMETRIC"))),
    "SPLIT_V": _table(79, *_ints("num_splits")),
    "UNIQUE": _table(80, _type("idx_out_type", 2)),
    "REVERSE_SEQUENCE": _table(87, *_ints("seq_dim batch_dim")),
    "DEPTH_TO_SPACE": _table(94, *_ints("block_size")),
    "BATCH_MATMUL": _table(101, *_flags("adj_x adj_y"), _ASYMMETRIC),
    "CUMSUM": _table(102, *_flags("exclusive reverse")),
    "GELU": _table(116, *_flags("approximate")),
}

# These run other subgraphs, which a Graph does not hold.
CONTROL_FLOW = frozenset({"CALL", "CALL_ONCE", "IF", "WHILE", "REDUCE_WINDOW"})
