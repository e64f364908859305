"""A widget in a page, wired to the real Python object with no Jupyter in between."""

import base64
from pathlib import Path

from comm.base_comm import BaseComm

PAGE = Path(__file__).with_name("page.html")


class Mounted(BaseComm):
    """Takes the place of the widget's comm.

    Python answers the page only while the test is inside a Playwright call, so assert with
    `expect`, or call `settle` first.
    """

    def __init__(self, page, widget, dark=False):
        self.page, self.widget = page, None
        self.received = []
        self._outbox, self._held = [], None
        super().__init__(primary=False)
        page.expose_function("toPython", self._receive)
        page.goto(PAGE.as_uri())
        if dark:
            page.evaluate("document.body.dataset.jpThemeLight = 'false'")
        self.replace(widget)

    def replace(self, widget):
        """Draw another widget in the same page."""
        if self.widget is not None:
            self.widget.close()
        self.widget, self.comm_id, self._answering = widget, widget.model_id, True
        widget.comm.close()
        widget.comm = self
        widget.send_state()
        self.page.evaluate("start", self._take())
        self.page.wait_for_selector(".tv-root > *", state="attached")

    @property
    def requests(self):
        """The names of the requests that the page has made."""
        return [data["content"].get("method") for data in self.received if "content" in data]

    def settle(self):
        """Wait until the page has had its answers and has drawn them."""
        self.page.evaluate("""async () => {
            for (let quiet = 0; quiet < 3; quiet = inFlight ? 0 : quiet + 1)
                await new Promise(requestAnimationFrame);
        }""")

    def pause(self):
        """Act as a busy kernel: answer nothing until `resume`."""
        self._held = []

    def resume(self):
        held, self._held = self._held, None
        for data in held:
            self.page.evaluate("deliver", self._receive(data))

    def publish_msg(self, msg_type, data=None, metadata=None, buffers=None, **keys):
        if msg_type == "comm_msg":
            buffers = [base64.b64encode(buffer).decode() for buffer in buffers or []]
            self._outbox.append({"data": data, "buffers": buffers})
            if not self._answering:
                self.page.evaluate("deliver", self._take())

    def close(self, *args, **kwargs):
        """Nothing was opened, so there is nothing to close."""

    def _receive(self, data):
        if self._held is not None:
            self._held.append(data)
            return []
        self.received.append(data)
        self._answering = True
        self.handle_msg({"content": {"data": data}, "buffers": []})
        return self._take()

    def _take(self):
        messages, self._outbox, self._answering = self._outbox, [], False
        return messages
