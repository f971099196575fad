"""An ordinary Firefox, driven through WebDriver BiDi. Playwright wants a build of its own."""

import base64
import itertools
import json
import os
import subprocess

from websockets.sync.client import connect

from tests.harness.waiting import PATIENCE, free_port, listening, wait_until


class Firefox:
    def __init__(self, program, folder, zone):
        self.port, self.password = free_port(), None
        self.sign_ins, self.errors = 0, []
        self._numbers = itertools.count()
        # It looks up no name, and so reaches nothing but the addresses that it is given.
        (folder / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
        self.process = subprocess.Popen(
            [program, "--headless", "--profile", folder, f"--remote-debugging-port={self.port}"],
            env={**os.environ, "HOME": str(folder), "TZ": zone},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def attach(self):
        wait_until(lambda: listening(self.port), "Firefox")
        self._socket = connect(f"ws://127.0.0.1:{self.port}/session", max_size=None, proxy=None)
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["network.authRequired", "log.entryAdded"])
        self.call("network.addIntercept", phases=["authRequired"])

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)

    def call(self, method, **params):
        number = self._send(method, params)
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            if message.get("method") == "network.authRequired":
                self._sign_in(message["params"]["request"]["request"])
            elif message.get("params", {}).get("type") == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _send(self, method, params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        return number

    def _sign_in(self, request):
        """Answers the browser's own prompt; without a password, as its Cancel button does."""
        self.sign_ins += 1
        login = {"type": "password", "username": "", "password": self.password}
        given = {"action": "provideCredentials", "credentials": login}
        answer = given if self.password else {"action": "cancel"}
        self._send("network.continueWithAuth", {"request": request, **answer})

    def open(self, url, viewport):
        self._tab = self.call("browsingContext.create", type="tab")["context"]
        self.call("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self.call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        answer = self.call("script.evaluate", target={"context": self._tab}, **script)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r})?.innerText") or ""

    def wait_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), lambda: f"{text}: {self.text(selector)}")

    def stroke(self, pointer, selector, *points):
        """A press at the first point and a release at the last, in fractions of the element."""
        element = f"document.querySelector({selector!r})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect()")
        first, *rest = [
            {
                "type": "pointerMove",
                "x": round(box["x"] + x * box["width"]),
                "y": round(box["y"] + y * box["height"]),
            }
            for x, y in points or [(0.5, 0.5)]
        ]
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        source = {"type": "pointer", "id": pointer, "parameters": {"pointerType": pointer}}
        self._perform(source, [first, down, *rest, up])

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._perform({"type": "key", "id": "keys"}, strokes)

    def _perform(self, source, actions):
        self.call(
            "input.performActions", context=self._tab, actions=[source | {"actions": actions}]
        )

    def screenshot(self, path):
        shot = self.call("browsingContext.captureScreenshot", context=self._tab, origin="document")
        path.write_bytes(base64.b64decode(shot["data"]))
