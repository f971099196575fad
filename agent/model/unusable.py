"""Models that load, or nearly, and yet can give no right answer about a picture."""

from agent.config.model import ModelSettings
from agent.model.evidence import refuse
from agent.model.spec import InputPicture, TensorSpec

#: Operators that only another maker's hardware or library has: what it is, and the remedy.
_FOREIGN_OPERATORS = {
    "ethos-u": (
        "a Vela build for an Arm Ethos-U processor",
        "use the file from before Vela compiled it",
    ),
    "PosenetDecoderOp": (
        "Coral's PoseNet, with its own decoding operator",
        "use MoveNet, or a PoseNet that gives heat maps and offsets",
    ),
}
#: The frames in a second of speech, and the usual numbers of features in each.
_AUDIO_FRAMES, _AUDIO_FEATURES = {49, 98, 99, 101, 124}, {10, 13, 40, 43, 129, 257}


def refuse_by_operators(names: set[str]) -> None:
    for name in sorted(names & _FOREIGN_OPERATORS.keys()):
        refuse(*_FOREIGN_OPERATORS[name])
    if "READ_VARIABLE" in names and not names & {"ASSIGN_VARIABLE", "CALL_ONCE"}:
        refuse(
            "a Keras export without its weights (it reads variables that nothing sets)",
            "save it with `model.export(folder)`, and convert that with "
            "`tf.lite.TFLiteConverter.from_saved_model(folder)`",
        )


def refuse_audio_features(
    tensor: TensorSpec, picture: InputPicture, settings: ModelSettings
) -> None:
    """A spectrogram is shaped like a grey picture. Who says how to feed or read it knows better."""
    feeding = settings.preprocess
    if picture.channels > 1 or picture.width == picture.height:
        return
    if settings.decoder or feeding.preset or (feeding.mean, feeding.std) != (None, None):
        return
    low, high = tensor.real_range or (0, 0)
    sides = {picture.width, picture.height}
    # Pixels less their mean still lie about evenly round zero, or span all 255 levels.
    if low < -10 and high < -low / 2 and not 240 < high - low < 270:
        clue = f"holds {low:.3g} to {high:.3g}, which is no range of pixels"
    elif sides & _AUDIO_FRAMES and sides & _AUDIO_FEATURES:
        clue = "is shaped like a spectrogram"
    else:
        return
    refuse(
        f"probably an audio model (its input {tensor} {clue})",
        "if it does take pictures, set `preprocess.mean` and `preprocess.std`",
    )
