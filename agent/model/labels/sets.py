"""Built-in label lists: the category names of the COCO and PASCAL VOC data sets."""

PLACEHOLDER = "???"

_COCO = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, ???, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
bear, zebra, giraffe, ???, backpack, umbrella, ???, ???, handbag, tie, suitcase, frisbee, skis,
snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
bottle, ???, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli,
carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, ???, dining table, ???, ???,
toilet, ???, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink,
refrigerator, ???, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"""
_VOC = """background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow,
dining table, dog, horse, motorbike, person, potted plant, sheep, sofa, train, tv"""

_COCO90 = tuple(name.strip() for name in _COCO.split(","))
BUILT_IN = {
    "coco80": tuple(name for name in _COCO90 if name != PLACEHOLDER),
    "coco90": _COCO90,
    "voc21": tuple(name.strip() for name in _VOC.split(",")),
}


def built_in_hint(count: int | None) -> str:
    """Points to the built-in list of that length, if there is one."""
    fitting = [name for name, labels in BUILT_IN.items() if len(labels) == count]
    return f" (the built-in {fitting[0]} has {count})" if fitting else ""
