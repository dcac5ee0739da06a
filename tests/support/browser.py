"""Drives headless Chromium through its debugging pipe, with real mouse and key events."""

import base64
import json
import os
import select
import shutil
import subprocess
from pathlib import Path

from harness import TIMEOUT, wait_for

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"]


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH"
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads commands on descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *flags],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)
        self.unread, self.events, self.last_id, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.__exit__(None, None, None)

    def call(self, method, **params):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self.last_id:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium is silent"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has gone"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, path, width=1280, height=900, dark=False):
        self.events.clear()
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[
            {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}])
        # The page before may still answer for a moment.
        self.value('document.body?.setAttribute("aria-busy", "true")')
        self.call("Page.navigate", url=Path(path).as_uri())
        self.wait_until_drawn()

    def wait_until_drawn(self):
        wait_for(lambda: self.value("document.body?.ariaBusy") == "false" or self.errors(),
                 "the page to be drawn")
        assert not self.errors()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def errors(self):
        return [event["params"] for event in self.events
                if event.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded")]

    def requests(self):
        return [event["params"]["request"]["url"] for event in self.events
                if event.get("method") == "Network.requestWillBeSent"]

    def texts(self, selector):
        """The text of each element that is on display."""
        return self.value(f"{self._all(selector)}.map(each => each.innerText)")

    def text(self, selector):
        return "\n".join(self.texts(selector))

    @staticmethod
    def _all(selector):
        return (f"[...document.querySelectorAll({json.dumps(selector)})]"
                ".filter(each => each.checkVisibility())")

    def box(self, selector, text=""):
        """Scrolls to the first such element that holds `text`, and returns where it is."""
        found = f"{self._all(selector)}.find(each => each.innerText.includes({json.dumps(text)}))"
        return self.value(f"(found => (found.scrollIntoView({{block: 'nearest'}}), "
                          f"found.getBoundingClientRect().toJSON()))({found})")

    def hover(self, selector, text="", at=None):
        """`at` is in pixels from the top left corner; without it, the middle."""
        box = self.box(selector, text)
        x, y = at or (box["width"] / 2, box["height"] / 2)
        place = {"x": box["x"] + x, "y": box["y"] + y}
        self.call("Runtime.evaluate", awaitPromise=True,
                  expression="new Promise(requestAnimationFrame)")
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector, text="", at=None):
        place = self.hover(selector, text, at)
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, key):
        for kind in "keyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=kind, key=key)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def choose(self, selector, value):
        self.value(f"(menu => (menu.value = {json.dumps(value)}, "
                   f"menu.dispatchEvent(new Event('change'))))({self._all(selector)}[0])")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
