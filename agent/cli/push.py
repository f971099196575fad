"""`edgesight push`."""

from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

from agent.cli.options import FILE, model_settings, mqtt_settings
from agent.cli.rollout_view import choose_view
from agent.cli.sending import (
    header_options,
    make_signer,
    picture_reader,
    read_stage_options,
    send,
    sending_options,
    stage_options,
)
from agent.fleet.change import combine
from agent.fleet.devices import Device, check_names
from agent.fleet.request import PushRequest, prepare
from agent.fleet.rollout import RolloutOptions
from agent.support.errors import InputError


@click.command("push")
@click.option("--model", metavar="MODEL", help="A .tflite, an export or a catalogue name.")
@click.option(
    "--name",
    metavar="NAME",
    help="The entry under models to fill.  [default: its only one, or the one called default]",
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
@click.option(
    "--file",
    "document",
    type=FILE,
    multiple=True,
    metavar="DOC",
    help="Changes, as YAML or JSON. Several are merged in order.",
)
@click.option("--replace", is_flag=True, help="Start from an empty overlay, not the active one.")
@click.option("--cancel", is_flag=True, help="Call off a push that is pending or under way.")
@stage_options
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
    staging = read_stage_options(options)
    mqtt = mqtt_settings(options["broker"], options["config"])
    signer = make_signer(options["key"], options["trust"])
    view = choose_view(options["as_json"])

    model = model_settings(options["model"]) if options["model"] else None
    if model and model.catalog:
        from agent.cli.downloading import fetch_with_progress

        fetch_with_progress(model)
    same_name = ("name", "url", "expect", "assignments", "unset", "replace", "cancel")
    request = PushRequest(
        model=msgspec.to_builtins(model) if model else None,
        document=next(iter(options["document"]), None),
        more_documents=options["document"][1:],
        **{name: options[name] for name in same_name},
    )
    prepared = prepare(request, picture_reader(options), view.note)
    if not (names or groups) and not (names := check_names(prepared.devices or ())):
        raise InputError("expected a DEVICE, --group or devices in the document, found none")

    patterns = {"*"} if prepared.devices is None else set(map(str.strip, prepared.devices))
    globs = [pattern for pattern in patterns if set(pattern) & set("*?[")]

    def check_address(device: Device) -> None:
        if device.name not in patterns and not any(fnmatchcase(device.name, g) for g in globs):
            files = ", ".join(map(str, options["document"]))
            raise InputError(f"{files}: expected {device.name} among its devices")

    rollout_options = RolloutOptions(
        prepared.change,
        signer,
        prepared.files,
        combine(prepared.header, header_options(options)),
        prepared.version,
        **staging,
    )
    send(mqtt, names, groups, rollout_options, view, check_address)
