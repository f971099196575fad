"""What a running daemon says of the cameras, models and TPU that it holds."""

from collections.abc import Iterator

from agent.doctor.broker import broker_remedy
from agent.doctor.inference import CAMERA_REMEDY, MODEL_REMEDY
from agent.doctor.verdicts import Verdict, failed, ok, skipped, split_remedy, warning
from agent.messages.payloads import State

_LOG_REMEDY = "the daemon's log has more: journalctl -u edgesight"
#: Subjects that other checks look at for themselves.
_COVERED = ("board", "disk")


def check_state(state: State) -> Iterator[Verdict]:
    problems = dict(line.partition(": ")[::2] for line in state.problems)
    yield ok(
        "daemon",
        f"running for {state.uptime_ms // 1000:,} s, config version {state.config_version}, "
        f"{state.outbox.depth:,} messages waiting, {state.outbox.dropped:,} dropped",
    )
    for name, model in state.models.items():
        check = f"model {name}"
        if problem := problems.pop(check, None):
            yield failed(check, *split_remedy(problem, MODEL_REMEDY))
        elif model.state == "running":
            yield ok(check, f"{model.task}, {model.runtime} on {model.accelerator}")
        else:
            yield warning(check, model.state, "ask again in a minute")
    if any(model.accelerator == "edgetpu" for model in state.models.values()):
        yield ok("edge tpu", "in use by the daemon")
    else:
        yield skipped("edge tpu", "no model is running on one")
    for name, camera in state.cameras.items():
        check = f"camera {name}"
        if problem := problems.pop(check, None):
            yield failed(check, *split_remedy(problem, CAMERA_REMEDY))
        elif camera.state == "starting":
            yield warning(check, camera.state, "ask again in a minute")
        else:
            yield ok(check, f"{camera.state}, {camera.fps:.1f} inferences a second")
    for subject, problem in problems.items():
        if subject not in _COVERED:
            remedy = broker_remedy(problem) if subject == "broker" else _LOG_REMEDY
            yield failed("daemon", *split_remedy(f"{subject}: {problem}", remedy))
