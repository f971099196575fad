"""Settings of the web page and of Home Assistant discovery."""

from typing import Annotated

from msgspec import Meta

from agent.config.mqtt import TopicPrefix
from agent.config.typed import Secret, Section, Text


class WebSettings(Section):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 8080
    token: Secret | None = None


class HomeAssistantSettings(Section):
    prefix: TopicPrefix = "homeassistant"
