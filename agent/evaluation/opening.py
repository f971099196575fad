"""Tells which form a data set has. A folder for each class is read here."""

from pathlib import Path

from agent.evaluation.coco import read_coco
from agent.evaluation.data import SPLITS, DataSet, Sample, Truth, choose_split, counted
from agent.evaluation.yolo import read_yolo
from agent.support.errors import InputError
from agent.video.sources.folders import list_folder
from agent.video.sources.pictures import PICTURE_SUFFIXES

_EXPECTED = "expected a folder of pictures for each class, a YOLO data.yaml or COCO JSON"
_YAML = (".yaml", ".yml")
_SPLIT_NAMES = {name for group in SPLITS for name in group}


def open_data(path: Path, split: str | None = None) -> DataSet:
    if not path.is_dir():
        if path.suffix.lower() in _YAML:
            return read_yolo(path, split)
        if path.suffix.lower() == ".json":
            return read_coco(path)
        found = "another file (unpack a zip first)" if path.exists() else "no such file"
        raise InputError(f"{path}: {_EXPECTED}, found {found}")
    entries = sorted(each for each in path.iterdir() if not each.name.startswith((".", "__", "@")))
    if notes := [each for each in entries if each.suffix.lower() in _YAML]:
        usual = [each for each in notes if each.stem.lower() in ("data", "dataset")]
        return read_yolo(_part(usual or notes, None, path), split)
    folders = [each for each in entries if each.is_dir()]
    if (path / "annotations").is_dir():
        listings = sorted((path / "annotations").glob("*.json"))
        with_boxes = [each for each in listings if each.name.startswith("instances")]
        return read_coco(_part(with_boxes or listings, split, path))
    if listings := [each for each in entries if each.name.lower().endswith("coco.json")]:
        return read_coco(_part(listings, split, path))
    # One such name among others may be a class, as `train` is of COCO.
    parts = [each for each in folders if each.name.casefold() in _SPLIT_NAMES]
    if folders and (split or len(parts) > 1 or parts == folders):
        return open_data(_part(folders if split else parts, split, path))
    loose = sum(each.suffix.lower() in PICTURE_SUFFIXES and each.is_file() for each in entries)
    return _read_class_folders(path, folders, loose)


def _part(paths: list[Path], split: str | None, within: Path) -> Path:
    by_name = {path.name: path for path in paths}
    if len(paths) == 1 and not split:
        return paths[0]
    if name := choose_split(list(by_name), split):
        return by_name[name]
    wanted = f"the part {split!r}" if split else "one data set"
    raise InputError(f"{within}: expected {wanted}, found {', '.join(by_name) or 'none'}")


def _read_class_folders(root: Path, folders: list[Path], loose: int) -> DataSet:
    if {"images", "labels"} <= {folder.name for folder in folders}:
        raise InputError(f"{root}: expected a data.yaml that names the classes, found none")
    pictures = {folder.name: list_folder(folder, PICTURE_SUFFIXES) for folder in folders}
    if not (count := sum(map(len, pictures.values()))):
        raise InputError(f"{root}: {_EXPECTED}, found no folder with pictures")
    return DataSet(
        root,
        False,
        [name for name, paths in pictures.items() if paths],
        count,
        lambda: (
            Sample(Path(path), [Truth(name)]) for name, paths in pictures.items() for path in paths
        ),
        (f"Left out, for lying in no class's folder: {counted(loose)}",) if loose else (),
    )
