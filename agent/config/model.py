"""Settings of one model. What is left out is worked out from the model itself."""

from typing import Annotated, Literal

from msgspec import Meta

from agent.config.typed import Fraction, Section, Sha256, Text

MAX_MODEL_BYTES = 512 * 2**20
MAX_INPUT_SIDE = 4096
MAX_OUTPUTS = 64
MAX_ANCHORS = 64
MAX_VALUES = 256

Size = Annotated[int, Meta(ge=0, le=2**53)]
WebUrl = Annotated[
    str, Meta(pattern=r"^https?://\S+\Z", max_length=4096, description="an http or https URL")
]
BareName = Annotated[
    str,
    Meta(
        pattern=r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,119}\Z",
        description="a bare file name, with no slash or leading dot",
    ),
]
PerChannel = float | tuple[float, ...]
Side = Annotated[int, Meta(ge=1, le=MAX_INPUT_SIDE)]
AnchorSide = Annotated[float, Meta(gt=0, le=4 * MAX_INPUT_SIDE)]
Anchors = Annotated[tuple[tuple[AnchorSide, AnchorSide], ...], Meta(max_length=MAX_ANCHORS)]
PerValue = float | Annotated[tuple[float, ...], Meta(min_length=1, max_length=MAX_VALUES)]
Activation = Literal["none", "softmax", "sigmoid"]
Preset = Literal[
    "raw",
    "unit",
    "symmetric",
    "imagenet",
    "caffe",
    "custom_vision_general",
    "custom_vision_landmark",
    "custom_vision_retail",
    "custom_vision_s1",
]


class FileRef(Section, frozen=True):
    """A file on disk, or one named by its hash, which comes from `url` or from the broker."""

    path: Text | None = None
    url: WebUrl | None = None
    sha256: Sha256 | None = None
    size: Size | None = None


class Expectation(FileRef, frozen=True, kw_only=True):
    """A pushed picture with its right answer."""

    label: Text
    name: Text = "picture"


class PreprocessSettings(Section, frozen=True):
    preset: Preset | None = None
    fit: Literal["stretch", "crop", "letterbox", "letterbox_top_left"] | None = None
    pad: Annotated[int, Meta(ge=0, le=255)] | None = None
    color: Literal["rgb", "bgr", "gray", "grey"] | None = None
    gray_weights: Literal["bt601", "bt709", "nd4j"] | tuple[float, float, float] | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    data_format: Literal["channels_last", "channels_first", "tf", "th"] | None = None
    size: tuple[Side, Side] | None = None

    def __post_init__(self) -> None:
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, tuple) and len(value) not in (1, 3):
                raise ValueError(f"expected {key} to be one number or three, found {len(value)}")
        if 0 in (self.std if isinstance(self.std, tuple) else (self.std,)):
            raise ValueError("expected a std to divide by, found 0")


class HeadSettings(Section, frozen=True):
    """One output of a model that has several."""

    #: Its position or its tensor's name, unless the head's own name is one of these.
    output: Annotated[int, Meta(ge=0)] | Text | None = None
    decoder: Literal["classifier", "values"] | None = None
    labels: Text | tuple[Text, ...] | None = None
    activation: Activation | None = None
    scale: PerValue | None = None
    offset: PerValue | None = None


class ModelSettings(FileRef, frozen=True):
    catalog: Text | None = None
    files: Annotated[dict[BareName, FileRef], Meta(max_length=32)] = {}
    expect: Annotated[tuple[Expectation, ...], Meta(max_length=64)] = ()
    edgetpu: FileRef | None = None
    accelerator: Literal["auto", "cpu", "edgetpu"] = "auto"
    labels: Text | tuple[Text, ...] | None = None
    label_axis: Annotated[int, Meta(ge=-16, le=15)] | None = None
    threshold: Fraction | None = None
    top_k: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    classes: tuple[Text, ...] | None = None
    ignore: tuple[Text, ...] = ()
    iou: Fraction | None = None
    decoder: Text | None = None
    activation: Activation | None = None
    preprocess: PreprocessSettings = PreprocessSettings()
    #: The model's labels, each with the name to report it by. Several may share a name.
    rename: Annotated[dict[Text, Text], Meta(max_length=10_000)] = {}
    anchors: Anchors | None = None
    scale: PerValue | None = None
    offset: PerValue | None = None
    heads: Annotated[dict[Text, HeadSettings], Meta(max_length=MAX_OUTPUTS)] = {}
