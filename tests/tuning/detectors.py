"""A small YOLO that finds red, with the structures that exporters give the real ones."""

import numpy as np

from agent.tflite.builder import GraphBuilder
from agent.tflite.graph import ABSENT, Operator

SIDE, CLASSES, WIDTH = 256, 3, 8
STRIDES = (8, 16, 32)
CELLS = sum((SIDE // stride) ** 2 for stride in STRIDES)


def ints(b, *values):
    return [b.constant(value, "int32") for value in values]


def sliced(b, x, axis, start, end):
    shape, begin = list(b.shape(x)), [0] * len(b.shape(x))
    begin[axis], shape[axis] = start, end - start
    return b.operator("SLICE", [x, *ints(b, begin, shape)], shape)


def halved(b, x):
    """Each channel's mean, padded as PyTorch pads."""
    weights = np.einsum("oi,hw->ohwi", np.eye(WIDTH), np.full((3, 3), 1 / 9))
    padded = b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return b.conv2d(padded, weights, np.zeros(WIDTH), stride=2, padding="VALID")


def attention(b, x):
    _, height, width, _ = b.shape(x)
    cells = b.reshape(b.transpose(x, (0, 3, 1, 2)), (1, WIDTH, height * width))
    square = (1, height * width, height * width)
    weights = b.softmax(b.operator("BATCH_MATMUL", [cells, cells], square, {"adj_x": True}))
    mixed = b.operator("BATCH_MATMUL", [cells, weights], options={"adj_y": True})
    mixed = b.transpose(b.reshape(mixed, (1, WIDTH, height, width)), (0, 2, 3, 1))
    return b.add(x, b.mul(mixed, np.float32(0.001)))


def unfolded_attention(b, x):
    """As onnx2tf writes it in float: each product is a layer whose weights are computed."""
    _, height, width, _ = b.shape(x)
    count = height * width
    cells = b.reshape(x, (count, WIDTH))
    weights = b.softmax(b.operator("FULLY_CONNECTED", [cells, cells, ABSENT], (count, count)))
    inputs = [weights, b.transpose(cells, (1, 0)), b.constant(np.zeros(WIDTH))]
    mixed = b.reshape(b.operator("FULLY_CONNECTED", inputs, (count, WIDTH)), b.shape(x))
    return b.add(x, b.mul(mixed, np.float32(0.001)))


def pointwise(b, table):
    """A convolution over the list of cells, as in the sum that ends a box's distribution."""
    cells = b.reshape(table, (*b.shape(table), 1))
    return b.reshape(b.conv2d(cells, np.full((1, 1, 1, 1), 2.0), np.ones(1)), b.shape(table))


def squeeze_and_excite(b, x):
    return b.mul(x, b.logistic(b.add(b.mean(x, keep_dims=True), np.float32(9))))


def passthrough(b, x):
    """The grid before, with each four cells stacked as one."""
    finer = b.graph.producer(b.graph.producer(x).inputs[0]).inputs[0]
    shape = (*b.shape(x)[:3], 4 * WIDTH)
    return sliced(b, b.operator("SPACE_TO_DEPTH", [finer], shape, {"block_size": 2}), 3, 0, WIDTH)


def area_attention(b, x):
    return b.reshape(b.softmax(b.reshape(x, (4, -1, WIDTH))), b.shape(x))


def ranked(b, table):
    """The end-to-end tail: the best 20 rows of box, score and class."""
    rows = b.reshape(b.transpose(table, (0, 2, 1)), (CELLS, 4 + CLASSES))
    scores = b.operator("REDUCE_MAX", [sliced(b, rows, 1, 4, 4 + CLASSES), *ints(b, [1])], (CELLS,))
    best = (b.tensor((20,)), b.tensor((20,), "int32"))
    b.graph.operators.append(Operator("TOPK_V2", (scores, *ints(b, 20)), best))
    return _final(b, rows, best[1])


def suppressed(b, table):
    """The tail of `nms=True`."""
    rows = b.reshape(b.transpose(table, (0, 2, 1)), (CELLS, 4 + CLASSES))
    scores = b.reshape(sliced(b, rows, 1, 4, 5), (CELLS,))
    limits = (*ints(b, 20), b.constant(0.5), b.constant(0.25))
    kept = (b.tensor((20,), "int32"), b.tensor((), "int32"))
    inputs = (sliced(b, rows, 1, 0, 4), scores, *limits)
    b.graph.operators.append(Operator("NON_MAX_SUPPRESSION_V4", inputs, kept))
    return _final(b, rows, kept[0])


def _final(b, rows, chosen):
    best = b.operator("GATHER", [rows, chosen], (20, 4 + CLASSES), {"axis": 0})
    columns = [sliced(b, best, 1, 0, 5), b.constant(np.zeros((20, 1)))]
    return b.reshape(b.concatenation(columns, 1), (1, 20, 6))


def detector(block=None, tail=None, channels_first=False, half=False):
    """`block` works on the coarsest grid. With `half`, anchors are stored as float16."""
    b, random = GraphBuilder(), np.random.default_rng(0)
    x = b.input((1, 3, SIDE, SIDE) if channels_first else (1, SIDE, SIDE, 3))
    x = b.transpose(x, (0, 2, 3, 1)) if channels_first else x
    redness = np.tile([1.0, -1.0, 0.0], (WIDTH, 4, 4, 1)) / 16
    grids = [b.conv2d(x, redness, np.zeros(WIDTH), stride=4)]
    for _ in STRIDES:
        grids.append(halved(b, grids[-1]))
    _, fine, middle, coarse = grids
    coarse = block(b, coarse) if block else coarse
    size = ints(b, b.shape(middle)[1:3])
    larger = b.operator("RESIZE_NEAREST_NEIGHBOR", [coarse, *size], b.shape(middle))
    middle = b.concatenation([sliced(b, middle, 3, 0, 4), sliced(b, larger, 3, 4, 8)], 3)
    tables, centres = [], []
    for grid, stride in zip((fine, middle, coarse), STRIDES, strict=True):
        box = b.conv2d(grid, random.normal(0, 0.1, (64, 1, 1, WIDTH)), np.zeros(64))
        box = b.conv2d(box, random.normal(0, 0.01, (512, 1, 1, 64)), np.zeros(512))
        box = b.conv2d(box, random.normal(0, 0.03, (4, 1, 1, 512)), np.full(4, 2.0))
        weights = np.zeros((CLASSES, 1, 1, WIDTH))
        weights[0] = 12 / WIDTH
        both = b.concatenation([box, b.conv2d(grid, weights, np.full(CLASSES, -8.0))], 3)
        tables.append(b.reshape(b.transpose(both, (0, 3, 1, 2)), (1, 4 + CLASSES, -1)))
        centres.append((np.indices(b.shape(grid)[1:3])[::-1].reshape(2, -1) + 0.5) * stride)
    table, centres = b.concatenation(tables, 2), np.hstack(centres)[None] / SIDE
    anchors = b.dequantize(b.constant(centres, "float16")) if half else b.constant(centres)
    near, far = (b.mul(sliced(b, table, 1, n, n + 2), np.float32(0.05)) for n in (0, 2))
    box = [b.sub(anchors, near), b.add(anchors, far)] if tail else [b.add(anchors, near), far]
    table = b.concatenation([*box, b.logistic(sliced(b, table, 1, 4, 4 + CLASSES))], 1)
    return b.finish(tail(b, table) if tail else table)


def scene(width, height, red=True):
    """Grey, with a red square a little off the centre."""
    image = np.full((height, width, 3), 114, np.uint8)
    if red:
        x, y, side = width // 2, height // 2 - 10, max(width, height) // 14
        image[y : y + side, x : x + side] = (0, 0, 255)
    return image
