"""Keeps released module paths and names importable. New programs use `edgesight` instead."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

#: Each released module, and where its names are now. A plain entry is a module to look in;
#: "Old=module:New" is a name that changed. Everything is under `agent`.
MOVED: dict[str, tuple[str, ...]] = {
    "cli.infer_output": ("Answer=cli.infer_output:InferredPicture",),
    "cli.sending": ("make_author=cli.sending:make_signer",),
    "daemon.device": ("Device=daemon.device:RunningDevice",),
    "daemon.extras": ("run_extras=daemon.parts:run_parts",),
    "daemon.homeassistant": ("daemon.homeassistant.discovery",),
    "daemon.homeassistant_entities": ("daemon.homeassistant.entities",),
    "daemon.outbox": ("daemon.outbox.outbox",),
    "daemon.outbox_queue": ("daemon.outbox.queue", "Entry=daemon.outbox.queue:QueuedMessage"),
    "daemon.outbox_store": ("daemon.outbox.store",),
    "daemon.supervisor": ("daemon.board", "daemon.worker_reports"),
    "daemon.worker_host": (
        "daemon.worker_restarts",
        "Worker=daemon.worker_control:WorkerControl",
        "Listener=daemon.worker_control:WorkerListener",
        "Report=daemon.worker_control:WorkerReport",
    ),
    "demo.stage": ("demo.processes",),
    "doctor.examination": ("doctor.checks",),
    "fleet.author": (
        "fleet.signer",
        "Letter=fleet.signer:PushMessage",
        "Author=fleet.signer:Signer",
    ),
    "fleet.change": ("Plan=fleet.change:PlannedOverlay",),
    "fleet.courier": (
        "fleet.sender",
        "Audience=fleet.sender:RolloutView",
        "Courier=fleet.sender:PushSender",
    ),
    "fleet.delivery": ("Posted=fleet.delivery:SentPush",),
    "fleet.desk_check": ("fleet.local_check", "check_at_desk=fleet.local_check:check_locally"),
    "fleet.request": ("Request=fleet.request:PushRequest",),
    "fleet.rollout": ("Orders=fleet.rollout:RolloutOptions",),
    "fleet.shipment": (
        "fleet.push_files",
        "Shipment=fleet.push_files:PushFiles",
        "MAX_SHIPMENT_BYTES=fleet.push_files:MAX_PUSH_BYTES",
    ),
    "link.connection": ("link.outgoing", "link.pace"),
    "messages.payloads": (
        "Finding=messages.payloads:WireFinding",
        "Keypoint=messages.payloads:WireKeypoint",
    ),
    "model.catalog": (
        "model.catalog.entries",
        "Entry=model.catalog.entries:CatalogEntry",
        "Host=model.catalog.entries:CatalogHost",
        "Source=model.catalog.entries:CatalogFile",
    ),
    "model.catalog_resnet": ("model.catalog.resnet",),
    "model.decoders.anchors": ("model.families.custom_vision_grid", "model.families.mediapipe"),
    "model.decoders.boxes": ("model.families.ssd",),
    "model.decoders.classifier": ("model.families.classifier",),
    "model.decoders.fomo": ("model.families.fomo",),
    "model.decoders.pose": ("model.families.movenet", "model.findings"),
    "model.decoders.registry": ("model.families.registry",),
    "model.decoders.result": ("model.decoded",),
    "model.decoders.segmentation": ("model.families.segmentation",),
    "model.decoders.yolo": ("model.families.yolo",),
    "model.edgetpu": ("runtime.edgetpu.device",),
    "model.edgetpu_host": ("runtime.edgetpu.host",),
    "model.edgetpu_probe": ("runtime.edgetpu.probe",),
    "model.engine": ("runtime.engine",),
    "model.feeding": ("model.preprocess.feeding",),
    "model.feeding_search": (
        "model.preprocess.search",
        "Trial=model.preprocess.search:FeedingTrial",
    ),
    "model.label_axis": ("model.labels.axis",),
    "model.label_files": ("model.labels.files",),
    "model.label_sets": ("model.labels.sets",),
    "model.label_sources": ("model.labels.sources",),
    "model.labels": ("model.labels.matching",),
    "model.pixel_range": ("model.preprocess.pixel_range",),
    "model.preprocess": ("model.preprocess.preprocessor",),
    "model.presets": ("model.preprocess.presets",),
    "model.recognisers": (),
    "model.recognisers.classifier": ("model.families.classifier",),
    "model.recognisers.custom_vision": (
        "model.exporters.custom_vision",
        "recognise_grid=model.families.custom_vision_grid:recognise",
        "recognise_s1=model.families.custom_vision_s1:recognise",
    ),
    "model.recognisers.evidence": ("model.evidence",),
    "model.recognisers.exporters": (
        "model.exporters.edge_impulse",
        "model.exporters.teachable_machine",
    ),
    "model.recognisers.grids": (
        "recognise_fomo=model.families.fomo:recognise",
        "recognise_segmentation=model.families.segmentation:recognise",
    ),
    "model.recognisers.mediapipe": ("model.families.mediapipe",),
    "model.recognisers.movenet": ("model.families.movenet",),
    "model.recognisers.registry": ("model.families.registry",),
    "model.recognisers.ssd": ("model.families.ssd",),
    "model.recognisers.ultralytics": ("model.exporters.ultralytics", "model.families.yolo"),
    "model.runtime": ("runtime.session",),
    "model.spec": ("Picture=model.spec:InputPicture",),
    "model.tuning": ("runtime.tuning.choice",),
    "model.tuning_agreement": ("runtime.tuning.agreement",),
    "model.tuning_threads": ("runtime.tuning.threads",),
    "model.tuning_trial": ("runtime.tuning.trial",),
    "model.tuning_variants": (
        "runtime.tuning.variants",
        "Outcome=runtime.tuning.variants:ChosenVariant",
    ),
    "service.host": ("Host=service.host:TargetSystem",),
    "teach.head": ("Recipe=teach.head:TrainingOptions",),
    "teach.lesson": ("teach.training", "Lesson=teach.training:TaughtModel"),
    "teach.surgery": ("teach.graph_edits",),
    "tflite.builder": ("Result=tflite.builder:ResultTensor",),
    "tflite.tables": ("Source=tflite.tables:FlatBuffer", "Table=tflite.tables:FlatTable"),
    "updates.ledger": ("updates.saved_state", "Ledger=updates.saved_state:SavedState"),
    "updates.machine": ("Setback=updates.machine:PushProblem", "Event=updates.machine:PushEvent"),
    "updates.probation": ("Probation=updates.probation:ProbationCheck",),
    "updates.report": ("Reporter=updates.report:PushReporter",),
    "updates.stage": (
        "updates.switcher",
        "Stage=updates.switcher:Switcher",
        "Host=updates.switcher:PlanRunner",
    ),
    "updates.store": ("updates.record_file",),
    "updates.tester": (
        "support.child",
        "Request=updates.tester:TrialRequest",
        "Verdict=updates.tester:TrialResult",
    ),
    "vision": (),
    "vision.camera": ("worker.camera", "worker.selection"),
    "vision.capture": ("video.capture", "video.probe"),
    "vision.channel": ("worker.channel",),
    "vision.collecting": ("worker.collecting",),
    "vision.dispatch": (
        "worker.dispatch",
        "Lane=worker.dispatch:JobQueue",
        "Outcome=worker.jobs:FinishedJob",
    ),
    "vision.drawing": ("events.drawing",),
    "vision.feed": ("worker.shared_source", "Feed=worker.shared_source:SharedSource"),
    "vision.frames": ("video.frames",),
    "vision.happenings": ("events.durations", "Happening=events.event_fields:EventFields"),
    "vision.meter": ("worker.meter",),
    "vision.models": ("worker.models", "ModelPool=worker.models:ModelSet"),
    "vision.motion": ("video.motion",),
    "vision.narrator": (
        "Context=worker.reporter:ReporterSetup",
        "Narrator=worker.reporter:CameraReporter",
    ),
    "vision.picture_health": ("video.picture_health",),
    "vision.picture_store": ("events.picture_store",),
    "vision.pictures": (
        "events.pictures",
        "support.saved_names",
        "Pictures=events.pictures:PictureTaker",
    ),
    "vision.pipeline": ("worker.camera_set", "Pipeline=worker.camera_set:CameraSet"),
    "vision.probation": ("worker.probation", "Probation=worker.probation:ProbationEvidence"),
    "vision.scene": ("events.scene",),
    "vision.slot": ("Slot=worker.named_model:NamedModel",),
    "vision.sources": (),
    "vision.sources.address": (
        "video.sources.address",
        "Address=video.sources.address:CameraAddress",
    ),
    "vision.sources.base": ("video.sources.base",),
    "vision.sources.folders": ("video.sources.folders",),
    "vision.sources.headers": (
        "video.sources.headers",
        "Header=video.sources.headers:PictureHeader",
    ),
    "vision.sources.media": ("video.sources.media",),
    "vision.sources.mjpeg": ("video.sources.mjpeg",),
    "vision.sources.opencv": ("video.sources.opencv",),
    "vision.sources.opening": ("video.sources.opening",),
    "vision.sources.pictures": ("video.sources.pictures",),
    "vision.sources.rpicam": ("video.sources.rpicam",),
    "vision.sources.stills": ("video.sources.stills",),
    "vision.sources.stream": (
        "video.sources.stream",
        "video.sources.connecting",
        "video.sources.network",
    ),
    "vision.sources.tethered": ("video.sources.tethered",),
    "vision.sources.v4l2": ("video.sources.v4l2",),
    "vision.sources.video": (
        "video.sources.video",
        "video.sources.media",
        "video.sources.compressed",
        "video.sources.connecting",
        "video.sources.decoder",
    ),
    "vision.sources.web": ("video.sources.web",),
    "vision.top_label": ("events.top_label",),
    "vision.tracking": ("events.tracking", "events.movement"),
    "vision.trial": ("worker.trial",),
    "vision.worker": ("worker.main",),
    "vision.zones": ("events.zones", "analysis.areas"),
}


def _find(old_module: str, name: str) -> Any:
    homes = MOVED[old_module.removeprefix("agent.")]
    for home in homes:
        if home.startswith(f"{name}="):
            module, new_name = home.partition("=")[2].split(":")
            return getattr(importlib.import_module(f"agent.{module}"), new_name)
    if name == "__all__":
        return sorted(_names(old_module, homes))
    # `from package import part` asks the package first, which must not import its other parts.
    folders = vars(sys.modules[old_module]).get("__path__", [])
    if not (name.startswith("__") or PathFinder.find_spec(name, folders)):
        for home in homes:
            if "=" not in home and name in (names := _contents(home)):
                return names[name]
    raise AttributeError(f"module {old_module!r} has no attribute {name!r}")


def _contents(home: str) -> dict[str, Any]:
    return vars(importlib.import_module(f"agent.{home}"))


def _names(old_module: str, homes: tuple[str, ...]) -> set[str]:
    names = set(vars(sys.modules[old_module]))
    for home in homes:
        names.update([home.partition("=")[0]] if "=" in home else _contents(home))
    return {name for name in names if not name.startswith("_")}


class _Loader:
    """Loads a module as it is today, if it still exists, and adds the names that left it."""

    def __init__(self, today: Any) -> None:
        self._today = today

    def __getattr__(self, name: str) -> Any:
        return getattr(self._today, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._today:
            self._today.exec_module(module)
        vars(module)["__getattr__"] = lambda name: _find(module.__name__, name)


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        short = name.removeprefix("agent.")
        if short == name or short not in MOVED:
            return None
        is_package = any(other.startswith(f"{short}.") for other in MOVED)
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=is_package)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec
