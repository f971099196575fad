"""Home Assistant's core with its MQTT integration alone, run by the Python that has it installed.

Usage: core.py CONFIG_FOLDER BROKER_PORT. Each line of input is a JSON request, answered by a line.
"""

import asyncio
import json
import logging
import sys
from unittest.mock import MagicMock

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import entity_registry
from homeassistant.setup import async_setup_component
from homeassistant.util.yaml import parse_yaml


async def start(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # Without its web server, the broker is all that Home Assistant talks to.
    hass.http = MagicMock()
    for domain in ("http", "file_upload", "websocket_api"):
        hass.config.components.add(domain)
    assert await async_setup_component(hass, "homeassistant", {})
    await hass.async_start()
    assert await async_setup_component(hass, "mqtt", {})
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            title="broker",
            data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
            options={},
            source="user",
            version=2,
            minor_version=1,
            unique_id=None,
            discovery_keys={},
            subentries_data=None,
        )
        await hass.config_entries.async_add(entry)
    (entry,) = hass.config_entries.async_entries("mqtt")
    assert entry.state is config_entries.ConfigEntryState.LOADED
    return hass


class Requests:
    def __init__(self, hass):
        self.hass = hass
        self.notified = []

    async def states(self):
        return {state.entity_id: state.as_dict() for state in self.hass.states.async_all()}

    async def registered(self):
        return list(entity_registry.async_get(self.hass).entities)

    async def call(self, service, entity):
        await self.hass.services.async_call(*service.split("."), {"entity_id": entity}, True)

    async def picture(self, entity):
        from homeassistant.components import image

        return (await image.async_get_image(self.hass, entity)).content.hex()

    async def automate(self, text, notifier):
        """Loads automations, with a notify action that records what a phone would be sent."""
        self.hass.services.async_register(
            *notifier.split("."), core.callback(lambda call: self.notified.append(dict(call.data)))
        )
        assert await async_setup_component(self.hass, "automation", parse_yaml(text))

    async def notifications(self):
        return self.notified


async def main(folder, port):
    hass = await start(folder, int(port))
    requests = Requests(hass)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(requests, name)(*arguments), default=str), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s %(message)s")
    asyncio.run(main(*sys.argv[1:]))
