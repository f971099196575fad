"""Models that load, or nearly, and yet can give no right answer about a picture."""

from agent.model.evidence import Evidence, refuse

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


def check_for_audio(evidence: Evidence) -> None:
    """A spectrogram is shaped like a grey picture. Who says how to feed or read it knows better."""
    tensor, picture, settings = evidence.input, evidence.picture, evidence.settings
    feeding = settings.preprocess
    told = settings.decoder or feeding.preset or (feeding.mean, feeding.std) != (None, None)
    if picture.channels > 1 or told:
        return
    remedy = "if it does take pictures, set `preprocess.mean` and `preprocess.std`"
    low, high = tensor.real_range or (0, 0)
    sides = {picture.width, picture.height}
    # Pixels less their mean still lie about evenly round zero, or span all 255 levels.
    if low < -10 and high < -low / 2 and not 240 < high - low < 270:
        clue = f"holds {low:.3g} to {high:.3g}, which is no range of pixels"
        refuse(f"probably an audio model (its input {tensor} {clue})", remedy)
    if sides & _AUDIO_FRAMES and sides & _AUDIO_FEATURES:
        refuse(f"probably an audio model (its input {tensor} is a spectrogram's size)", remedy)
    if max(sides) > 2 * min(sides):
        evidence.warnings.append(
            f"assumed that the narrow input {tensor} is a grey picture, and not audio; {remedy}"
        )
