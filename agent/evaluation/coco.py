"""COCO JSON: one file that lists the pictures, the classes and every box."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.evaluation.data import DataSet, Sample, Truth
from agent.support.errors import InputError, one_line
from agent.support.files import read_text

MAX_JSON_BYTES = 2**30

_Id = int | str
_Length = Annotated[float, Meta(ge=0)]
_Side = Annotated[float, Meta(gt=0)]


class _Image(Struct, gc=False):
    id: _Id
    file_name: str
    width: _Side
    height: _Side


class _Annotation(Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, _Length, _Length]
    iscrowd: int | bool = 0


class _Category(Struct):
    id: _Id
    name: str


class _Listing(Struct):
    images: Annotated[list[_Image], Meta(min_length=1)]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(file: Path) -> DataSet:
    try:
        listing = msgspec.json.decode(read_text(file, MAX_JSON_BYTES), type=_Listing, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: expected COCO JSON with boxes: {one_line(error, 200)}") from None
    names = {category.id: category.name.strip() for category in listing.categories}
    by_image = defaultdict(list)
    for each in listing.annotations:
        if each.category_id not in names:
            raise InputError(f"{file}: category_id: expected a listed id, found {each.category_id}")
        by_image[each.image_id].append(each)
    ids = Counter(image.id for image in listing.images)
    if len(ids) < len(listing.images):
        raise InputError(
            f"{file}: images: expected each id once, found {ids.most_common(1)[0][0]} again"
        )
    if listing.annotations and all(max(each.bbox) <= 1 for each in listing.annotations):
        raise InputError(f"{file}: bbox: expected pixels, found only fractions of the picture")
    if unlisted := by_image.keys() - ids.keys():
        raise InputError(f"{file}: image_id: expected a listed id, found {unlisted.pop()}")
    folder = _picture_folder(file, _name(listing.images[0]))

    def samples() -> Iterator[Sample]:
        for image in listing.images:
            truths = []
            for each in by_image.get(image.id, ()):
                x, y, width, height = each.bbox
                left, top = x / image.width, y / image.height
                box = left, top, (x + width) / image.width, (y + height) / image.height
                truths.append(Truth(names[each.category_id], box, bool(each.iscrowd)))
            yield Sample(folder / _name(image), truths)

    used = {each.category_id for each in listing.annotations}
    classes = list(dict.fromkeys(name for key, name in names.items() if key in used))
    return DataSet(file, True, classes, len(listing.images), samples)


def _name(image: _Image) -> str:
    return image.file_name.replace("\\", "/")


def _picture_folder(file: Path, first: str) -> Path:
    """Roboflow keeps pictures beside the file; CVAT and COCO itself, beside its folder."""
    here, part = file.absolute().parent, file.stem.rpartition("_")[2]
    for root in (here, here.parent):
        for folder in (root, root / "images" / part, root / "images", root / part, root / "data"):
            if (folder / first).is_file():
                return folder
    raise InputError(f"{file}: expected the picture {first} beside it or in images/, found none")
