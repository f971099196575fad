"""`edgesight push`."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click
import msgspec

from agent.cli.options import FILE, Number, model_settings, mqtt_settings
from agent.cli.rollout_view import choose_view
from agent.cli.sending import make_signer, send, sending_options
from agent.config.overlay import MAX_SPREAD_SECONDS
from agent.fleet.change import combine
from agent.fleet.devices import Device, check_names
from agent.fleet.request import PushRequest, prepare
from agent.fleet.rollout import RolloutOptions
from agent.fleet.stages import parse_amount, parse_stages
from agent.support.errors import InputError


def _read_picture(path: Path) -> Any:
    from agent.video.sources.pictures import read_picture

    return read_picture(path)


@click.command("push")
@click.option("--model", metavar="MODEL", help="A .tflite, an export or a catalogue name.")
@click.option(
    "--name",
    metavar="NAME",
    help="The entry under models to fill.  [default: the device's only one, else default]",
)
@click.option("--url", metavar="URL", help="Devices fetch the .tflite here, not from the broker.")
@click.option(
    "--expect", multiple=True, metavar="PICTURE=LABEL", help="An answer the model must give."
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Such as models.default.threshold=0.6. The value is YAML.",
)
@click.option("--unset", multiple=True, metavar="KEY", help="Go back to the device's own value.")
@click.option("--file", "document", type=FILE, metavar="DOC", help="Changes, as YAML or JSON.")
@click.option("--replace", is_flag=True, help="Start from an empty overlay, not the active one.")
@click.option("--cancel", is_flag=True, help="Call off a push that is pending or under way.")
@click.option("--no-check", is_flag=True, help="Do not try the model on this machine first.")
@click.option("--stages", default="100%", metavar="LIST", help="Totals, such as 1,10%,100%.")
@click.option(
    "--max-failures", default="0", metavar="N", help="Halt past this many, or this share (2%)."
)
@click.option("--undo", is_flag=True, help="After a halt, roll back the devices that changed.")
@click.option(
    "--min-agreement",
    type=Number(0, 1),
    metavar="SHARE",
    help="The least share of frames on which the old and new model must agree.",
)
@click.option(
    "--max-slowdown",
    type=Number(min=0, min_open=True),
    metavar="RATIO",
    help="The new model's time over the old one's: 1.5 allows half as long again.",
)
@click.option(
    "--spread",
    type=Number(0, MAX_SPREAD_SECONDS),
    metavar="SECONDS",
    help="Devices start their downloads at random within this time.  [default: by stage size]",
)
@sending_options
def command(**options: Any) -> None:
    """Send a model or settings to devices, and wait for the outcome.

    Exit status: 0 done, 1 failed or refused, 2 bad input, 3 still pending.
    """
    changes = ("model", "expect", "assignments", "unset", "document", "replace")
    changing = any(options[name] for name in changes)
    if changing and options["cancel"]:
        raise InputError("--cancel: expected no change beside it, found one")
    # With no change, the overlay in force is signed again under a new version.
    if not (changing or options["cancel"] or options["trust"]):
        raise InputError("expected something to push (--model, --set, --unset or --file)")
    names, groups = check_names(options["devices"]), options["groups"]
    if not (names or groups or options["document"]):
        raise InputError("expected a DEVICE or --group, found neither")
    stages = parse_stages(options["stages"])
    max_failures = parse_amount(options["max_failures"], "--max-failures")
    mqtt = mqtt_settings(options["broker"], options["config"])
    signer = make_signer(options["key"], options["trust"])
    view = choose_view(options["as_json"])

    model = model_settings(options["model"]) if options["model"] else None
    if model and model.catalog:
        from agent.cli.downloading import fetch_with_progress

        fetch_with_progress(model)
    same_name = ("name", "url", "expect", "assignments", "unset", "document", "replace")
    request = PushRequest(
        model=msgspec.to_builtins(model) if model else None,
        **{name: options[name] for name in same_name},
    )
    prepared = prepare(request, None if options["no_check"] else _read_picture, view.note)
    if not (names or groups) and not (names := check_names(prepared.devices or ())):
        raise InputError("expected a DEVICE, --group or devices in the document, found none")

    patterns = {"*"} if prepared.devices is None else set(map(str.strip, prepared.devices))
    globs = [pattern for pattern in patterns if set(pattern) & set("*?[")]

    def check_address(device: Device) -> None:
        if device.name not in patterns and not any(fnmatchcase(device.name, g) for g in globs):
            raise InputError(f"{request.document}: expected {device.name} among its devices")

    rollout_options = RolloutOptions(
        prepared.change,
        signer,
        prepared.files,
        combine(prepared.header, _header(options)),
        prepared.version,
        stages,
        max_failures,
        undo=options["undo"],
        dry_run=options["dry_run"],
        timeout=options["timeout"],
    )
    send(mqtt, names, groups, rollout_options, view, check_address)


def _header(options: dict[str, Any]) -> dict[str, Any]:
    def given(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names if options[name] is not None}

    conditions = given("min_agreement", "max_slowdown")
    return given("spread") | ({"conditions": conditions} if conditions else {})
