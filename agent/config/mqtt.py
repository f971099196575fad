"""Settings of the broker connection."""

from typing import Annotated, Literal
from urllib.parse import SplitResult, urlsplit

from msgspec import Meta

from agent.config.typed import Secret, Section, Text
from agent.support.redact import redact

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}

TopicPrefix = Annotated[
    str,
    Meta(
        pattern=r"^[^$/+#\s\x00][^+#\s\x00]{0,199}(?<!/)\Z",
        description="a topic of up to 200 characters with no +, #, space, leading $ or outer slash",
    ),
]


class TlsSettings(Section, frozen=True):
    ca: Text | None = None
    cert: Text | None = None
    key: Text | None = None
    alpn: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if self.key and not self.cert:
            raise ValueError("expected cert beside key, found key alone")


class MqttSettings(Section, frozen=True):
    url: Text = "mqtt://localhost:1883"
    username: Text | None = None
    password: Secret | None = None
    password_file: Text | None = None
    tls: TlsSettings = TlsSettings()
    client_id: Text | None = None
    keepalive: Annotated[int, Meta(ge=2, le=65535)] = 30
    protocol: Literal["3.1.1", "5"] = "3.1.1"
    prefix: TopicPrefix = "edgesight"
    qos: Literal[0, 1, 2] = 1
    state_interval: Annotated[float, Meta(ge=1, le=86_400)] = 10.0

    def __post_init__(self) -> None:
        try:
            valid = self.address.scheme in DEFAULT_PORTS and self.address.hostname and self.port
        except ValueError:
            valid = False
        if not valid:
            found = redact(self.url) if "://" in self.url else "no scheme"
            raise ValueError(
                f"url: expected mqtt://, mqtts://, ws:// or wss://HOST[:PORT], found {found}"
            )
        if self.password is not None and self.password_file:
            raise ValueError("expected password or password_file, found both")
        if (self.password or self.password_file) and not (self.username or self.address.username):
            raise ValueError("expected a username beside the password, found none")
        if self.tls != TlsSettings() and not self.encrypted:
            raise ValueError(f"tls: expected an mqtts or wss url, found {self.address.scheme}")

    @property
    def address(self) -> SplitResult:
        return urlsplit(self.url.strip())

    @property
    def port(self) -> int:
        return self.address.port or DEFAULT_PORTS[self.address.scheme]

    @property
    def encrypted(self) -> bool:
        return self.address.scheme in ("mqtts", "wss")
