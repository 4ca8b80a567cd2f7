"""Headless Chromium, spoken to in its DevTools protocol over a pipe."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
]
KEY_CODES = {"Backspace": 8, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowRight": 39}


class Browser:
    def __init__(self, process):
        self.process, self.session, self.events, self.unread = process, {}, [], b""
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self._receive()):
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path):
        self.events = []
        self.call("Page.navigate", url=path.as_uri())
        self.evaluate(
            "new Promise(done => document.readyState == 'complete' ? done()"
            " : addEventListener('load', () => done()))"
        )

    def wait_for(self, condition):
        poll = f"function poll() {{ {condition} ? done() : setTimeout(poll, 10) }}"
        self.evaluate(f"new Promise(done => ({poll})())")

    def texts(self, selector):
        """The text of each visible element that matches."""
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{every}.filter(e => e.checkVisibility()).map(e => e.innerText)")

    def click(self, selector, index=0):
        """Click with the mouse, so that whatever covers the element gets the click instead."""
        x, y = self.evaluate(
            f"""(e => {{
                e.scrollIntoView({{block: "center"}});
                const {{x, y, width, height}} = e.getBoundingClientRect();
                return [x + width / 2, y + height / 2];
            }})(document.querySelectorAll({json.dumps(selector)})[{index}])"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, key):
        code = KEY_CODES.get(key) or ord(key.upper())
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def type(self, selector, text):
        """Replace the text of a field."""
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=text) if text else self.press("Backspace")

    def choose(self, selector, start):
        """Choose the option of a select whose text starts so."""
        self.evaluate(
            f"""(e => {{
                [...e.options].find(o => o.text.startsWith({json.dumps(start)})).selected = true;
                e.dispatchEvent(new Event("change"));
            }})(document.querySelector({json.dumps(selector)}))"""
        )

    def resize(self, width, height):
        sizes = {"width": width, "height": height, "deviceScaleFactor": 1}
        self.call("Emulation.setDeviceMetricsOverride", **sizes, mobile=False)

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def console(self):
        kinds = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
        return [event["params"] for event in self.events if event["method"] in kinds]

    def requests(self):
        sent = (e["params"] for e in self.events if e["method"] == "Network.requestWillBeSent")
        return [url for e in sent if not (url := e["request"]["url"]).startswith("data:")]

    def _receive(self):
        while b"\0" not in self.unread:
            block = self.process.stdout.read1(1 << 20)
            assert block, "Chromium has ended"
            self.unread += block
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def chromium(profile):
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    # The protocol runs on descriptors 3 and 4.
    wired = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
    with subprocess.Popen(wired, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        try:
            yield Browser(process)
        finally:
            watchdog.cancel()
            process.terminate()
