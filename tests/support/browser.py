"""Drives headless Chromium through its debugging pipe, with real mouse and key events."""

import base64
import json
import os
import select
import shutil
import subprocess

from harness import TIMEOUT, wait_for

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--no-proxy-server", "--disable-smooth-scrolling",
         "--disable-background-networking", "--disable-component-update",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe"]
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "PageUp": 33, "PageDown": 34, "End": 35,
             "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
SHIFT = 8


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
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.__exit__(None, None, None)

    def call(self, method, **params):
        message = self._ask(method, **params)
        assert "error" not in message, message
        return message["result"]

    def _ask(self, method, **params):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self.last_id:
            self.events.append(message)
        return message

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium is silent"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has gone"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, place, width=1280, height=900, dark=False):
        """Loads a file or a URL anew, even if only its fragment differs."""
        self.leave()
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[
            {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}])
        self.visit("Page.navigate", url=place if isinstance(place, str) else place.as_uri())
        self.wait_until_drawn()

    def visit(self, method, **params):
        """Waits for the next document, since the one before may answer for a moment yet."""
        self.value("window.isLeft = true")
        self.call(method, **params)
        wait_for(lambda: self.peek("!window.isLeft && document.readyState === 'complete'"),
                 "the next document")

    def leave(self):
        self.visit("Page.navigate", url="about:blank")
        self.events.clear()

    def reload(self):
        self.visit("Page.reload")
        self.wait_until_drawn()

    def back(self):
        """To an earlier view of this document."""
        self.call("Runtime.evaluate", awaitPromise=True, expression="""new Promise(done => {
            addEventListener("popstate", () => done(), {once: true});
            history.back(); })""")
        self.wait_until_drawn()

    def wait_until_drawn(self):
        wait_for(lambda: self.peek("document.body?.ariaBusy") == "false" or self.errors(),
                 "the page to be drawn")
        assert not self.errors()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def peek(self, expression):
        """None while one document gives way to another."""
        return self._ask("Runtime.evaluate", expression=expression, returnByValue=True) \
            .get("result", {}).get("result", {}).get("value")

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
        holds = f"(each.innerText ?? each.textContent).includes({json.dumps(text)})"
        found = f"{self._all(selector)}.find(each => {holds})"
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

    def drag(self, selector, start, end):
        """Both are in pixels from the top left corner."""
        place = self.hover(selector, at=start)
        self.call("Input.dispatchMouseEvent", type="mousePressed", button="left", clickCount=1,
                  **place)
        place = {"x": place["x"] + end[0] - start[0], "y": place["y"] + end[1] - start[1]}
        for kind in "mouseMoved", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", **place)

    def press(self, *keys, shift=False):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0),
                     "modifiers": shift * SHIFT}
            self.call("Input.dispatchKeyEvent", type="keyDown", **event,
                      text="\r" if key == "Enter" else key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def tab_to(self, selector):
        """Presses Tab until such an element has the focus. Returns how often."""
        for presses in range(100):
            if self.value(f"document.activeElement.matches({json.dumps(selector)})"):
                return presses
            self.press("Tab")
        raise AssertionError(f"Tab does not reach {selector}")

    def focused(self):
        return self.value("document.activeElement.innerText")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def choose(self, selector, value):
        self.value(f"(menu => (menu.value = {json.dumps(value)}, "
                   f"menu.dispatchEvent(new Event('change'))))({self._all(selector)}[0])")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
