"""Checks of the broker login and of the certificates that it uses."""

import asyncio
import ssl
import time
from collections.abc import Iterator

from agent.config.mqtt import MqttSettings
from agent.doctor.verdicts import Verdict, failed, ok, warning
from agent.link.client import broker_name
from agent.link.link import Link
from agent.support.errors import Failure

RENEW_DAYS = 30

# Words of the cause, and their remedy. The first that fits is taken.
_REMEDIES = (
    ("mqtt.password_file", "create the file, and let the group edgesight read it"),
    ("mqtt.tls.", "name a PEM file, and let the group edgesight read it"),
    ("does not resolve", "check the host in mqtt.url, and this device's network and DNS"),
    ("not yet valid", "set this device's clock"),
    ("has expired", "renew the broker's certificate, or set this device's clock"),
    ("mismatch", "use in mqtt.url the name that the broker's certificate is made out to"),
    ("not trusted", "set mqtt.tls.ca to the certificate of the authority that signed the broker's"),
    ("TLS", "check the scheme and port in mqtt.url, and mqtt.tls.cert and mqtt.tls.key"),
    ("it refused", "check mqtt.username, the password and mqtt.protocol against the broker's"),
    ("Connection refused", "start the broker, or check the port in mqtt.url; Mosquitto needs a "
     "listener line to take connections from other machines"),
    ("", "check mqtt.url, this device's network and any firewall on the way"),
)  # fmt: skip


def check_broker(mqtt: MqttSettings) -> Verdict:
    async def log_in() -> None:
        # Under an id of its own: the device's would throw a running daemon off the broker.
        link = Link(mqtt)
        await link.connect()
        await link.close()

    try:
        asyncio.run(log_in())
    except Failure as error:
        return failed("broker", error, broker_remedy(str(error)))
    user = mqtt.username or mqtt.address.username
    return ok("broker", f"logged in to {broker_name(mqtt)}" + (f" as {user}" if user else ""))


def broker_remedy(cause: str) -> str:
    return next(remedy for words, remedy in _REMEDIES if words in cause)


def check_certificates(mqtt: MqttSettings) -> Iterator[Verdict]:
    for key, path in (("mqtt.tls.ca", mqtt.tls.ca), ("mqtt.tls.cert", mqtt.tls.cert)):
        if not path or not (ends := _last_day(path, authority=key == "mqtt.tls.ca")):
            continue  # The login has told what is wrong with a file that cannot be read.
        days, remedy = (ends - time.time()) / 86_400, f"renew it, and replace {path}"
        date = time.strftime("%Y-%m-%d", time.gmtime(ends))
        if days < 0:
            yield failed("certificate", f"{key} expired on {date}", f"{remedy}; or set the clock")
        elif days < RENEW_DAYS:
            yield warning("certificate", f"{key} expires on {date}", remedy)
        else:
            yield ok("certificate", f"{key} is valid until {date}")


def _last_day(path: str, authority: bool) -> float | None:
    try:
        # A bundle of authorities serves until its last one ends.
        found = ssl.create_default_context(cafile=path).get_ca_certs() if authority else []
        # The standard library has no public way to read any other certificate.
        found = found or [ssl._ssl._test_decode_cert(path)]  # type: ignore[attr-defined]
    except (OSError, AttributeError):
        return None
    return max(ssl.cert_time_to_seconds(str(each["notAfter"])) for each in found)
