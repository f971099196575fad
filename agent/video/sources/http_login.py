"""Basic and Digest logins (RFC 7617 and 7616). urllib's know neither SHA-256 nor `-sess`."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable

_PARAMETER = re.compile(r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))|([\w-]+)')
_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}


class HttpLogin:
    """Sends nothing until a camera asks, so a Digest camera never gets the plain password."""

    def __init__(self, user: str, password: str) -> None:
        # Header text is Latin-1, one character to a byte; cameras expect UTF-8 bytes.
        self._user, self._password = (each.encode().decode("latin-1") for each in (user, password))
        self._asked = False
        self._digest: dict[str, str] | None = None
        self._uses = 0

    def refused(self, challenges: Iterable[str]) -> None:
        """Without a Digest challenge, now or earlier, the next request tries Basic."""
        self._asked = True
        for challenge in _digest_challenges(challenges):
            if _algorithm(challenge).removesuffix("-SESS") in _HASHES:
                self._digest, self._uses = challenge, 0
                break

    def headers(self, target: str) -> dict[str, str]:
        if self._digest is not None:
            return {"Authorization": self._digest_answer(self._digest, target)}
        if self._asked:
            pair = f"{self._user}:{self._password}".encode("latin-1")
            return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        return {}

    def _digest_answer(self, challenge: dict[str, str], target: str) -> str:
        algorithm = _algorithm(challenge)

        def digest(*parts: str) -> str:
            name = _HASHES[algorithm.removesuffix("-SESS")]
            return hashlib.new(name, ":".join(parts).encode("latin-1")).hexdigest()

        self._uses += 1
        realm, nonce = challenge.get("realm", ""), challenge.get("nonce", "")
        count, own_nonce = f"{self._uses:08x}", secrets.token_hex(8)
        offered = re.findall(r"[\w-]+", challenge.get("qop", "").lower())
        quality = next((each for each in ("auth", "auth-int") if each in offered), None)
        secret = digest(self._user, realm, self._password)
        if algorithm.endswith("-SESS"):
            secret = digest(secret, nonce, own_nonce)
        request = digest("GET", target, *([digest()] if quality == "auth-int" else []))
        response = digest(secret, nonce, *([count, own_nonce, quality] if quality else []), request)
        quoted = {"username": self._user, "realm": realm, "nonce": nonce, "uri": target}
        quoted |= {"response": response} | ({"cnonce": own_nonce} if quality else {})
        quoted |= {"opaque": challenge["opaque"]} if "opaque" in challenge else {}
        fields = [f'{name}="{_escaped(value)}"' for name, value in quoted.items()]
        fields += [f"qop={quality}", f"nc={count}"] if quality else []
        fields += [f"algorithm={challenge['algorithm']}"] if "algorithm" in challenge else []
        return f"Digest {', '.join(fields)}"


def _digest_challenges(lines: Iterable[str]) -> list[dict[str, str]]:
    """One line may hold several challenges, of any scheme."""
    found: list[dict[str, str]] = []
    current: dict[str, str] = {}
    for name, quoted, plain, scheme in _PARAMETER.findall(", ".join(lines)):
        if scheme:
            current = {}
            if scheme.lower() == "digest":
                found.append(current)
        else:
            current[name.lower()] = plain or re.sub(r"\\(.)", r"\1", quoted)
    return found


def _algorithm(challenge: dict[str, str]) -> str:
    return challenge.get("algorithm", "MD5").upper()


def _escaped(text: str) -> str:
    return re.sub(r'(["\\])', r"\\\1", text)
