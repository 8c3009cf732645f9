import base64
import contextlib
import http.client
import json
import signal
import subprocess
import sys
import textwrap
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

import h5py
import numpy as np
import pytest
from browsers import BROWSERS, start_browser
from hanging import write_hanging
from helpers import values
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import Select, WebDriverWait

import slabwise as sw

# Notes each text that is drawn on a canvas, with its place, and each fault of the page.
SPY = """
    const { fillText, reset } = CanvasRenderingContext2D.prototype;
    Object.assign(CanvasRenderingContext2D.prototype, {
      reset() { this.canvas.written = []; reset.call(this); },
      fillText(text, ...rest) {
        const { e, f } = this.getTransform();
        this.canvas.written?.push([text, e, f, this.textAlign]);
        fillText.call(this, text, ...rest);
      },
    });
    const note = (fault) => (sessionStorage.faults = `${sessionStorage.faults ?? ""}${fault}\\n`);
    addEventListener("error", (event) => note(`${event.message} ${event.error?.stack}`));
    addEventListener("unhandledrejection", (event) => note(`${event.reason} ${event.reason?.stack}`));
    addEventListener("securitypolicyviolation", (event) => note(event.violatedDirective));
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # one browser and one set of files serve them all
        if "viewer" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.xdist_group("viewer"))


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: dict

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


class Client:
    def __init__(self, address):
        self.address = urlsplit(address)

    def send(self, route, headers=None, **query):
        connection = http.client.HTTPConnection(self.address.hostname, self.address.port, timeout=60)
        target = route if route.startswith("/") else self.address.path + route
        connection.request("GET", f"{target}?{urlencode(query)}", headers=headers or {})
        return connection

    def __call__(self, *call, **query):
        with contextlib.closing(self.send(*call, **query)) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.read(), dict(response.headers))


class Page:
    keys = Keys

    def __init__(self, driver, address, downloads):
        self.driver, self.address, self.downloads = driver, address, downloads
        self.run = driver.execute_script

    def __call__(self, selector):
        return self.driver.find_element("css selector", selector)

    def until(self, condition, seconds=30):
        ignored = (NoSuchElementException, StaleElementReferenceException)
        return WebDriverWait(self.driver, seconds, 0.05, ignored).until(lambda _: condition())

    def settle(self):
        self.driver.execute_async_script("""
            const done = arguments[0], look = () => document.body.ariaBusy === "false" ? done() : setTimeout(look, 5);
            requestAnimationFrame(() => setTimeout(look));
        """)

    def go(self, state):
        self.run("history.pushState(null, '', `#${arguments[0]}`); dispatchEvent(new Event('popstate'))", state)
        self.settle()

    def open(self, state="", address=None):
        """On the same server this only changes the address, which is much quicker than loading the page."""
        if self.run("return location.href.startsWith(arguments[0]) && !!window.isReusable", address or self.address):
            return self.go(state)
        self.load(state, address)
        return self.run("window.isReusable = true")

    def check(self):
        script = "const { faults } = sessionStorage; sessionStorage.clear(); return faults"
        assert not self.run(f"if (location.protocol === 'http:') {{ {script} }}")

    def leave(self):
        try:
            self.check()
        finally:
            self.driver.get("about:blank")

    def load(self, state="", address=None):
        self.leave()
        self.driver.get(f"{address or self.address}#{state}")
        self.settle()

    @property
    def state(self):
        return {name: given[-1] for name, given in parse_qs(self.driver.current_url.partition("#")[2]).items()}

    def click(self, selector):
        self.until(lambda: self(selector)).click()
        self.settle()

    def choose(self, selector, text):
        Select(self(selector)).select_by_visible_text(text)
        self.settle()

    def actions(self):
        return ActionChains(self.driver, 0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()
        self.settle()

    def type(self, selector, text, ending=Keys.ENTER):
        """Over what is there, and a key at a time, with the page free to answer each."""
        self(selector).send_keys(Keys.CONTROL, "a")
        for key in [*(text or Keys.DELETE), *ending]:
            self.press(key)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def written(self, canvas="#plot"):
        """Nothing, until the canvas is first drawn."""
        return [text for text, *_ in self.run("return arguments[0].written ?? []", self(canvas))]

    def box(self, canvas="#plot", pane=0):
        return json.loads(self(canvas).get_attribute("data-boxes"))[pane]

    def ticks(self, side, canvas="#plot"):
        """The texts at the ticks on the left or below, each with its share of the way down or across."""
        box, found = self.box(canvas), {}
        for text, x, y, align in self.run("return arguments[0].written", self(canvas)):
            if side == "left" and align == "right":
                found[text] = (y - box["top"]) / box["height"]
            elif side == "below" and abs(y - box["top"] - box["height"] - 13) < 1:
                found[text] = (x - box["left"]) / box["width"]
        return found

    def offset(self, down, across, canvas="#plot", pane=0):
        """From the canvas's centre to a place in the plot, given in shares."""
        box, size = self.box(canvas, pane), self(canvas).rect
        x, y = box["left"] + across * box["width"], box["top"] + down * box["height"]
        return round(x - size["width"] / 2), round(y - size["height"] / 2)

    def point(self, down, across, canvas="#plot", pane=0):
        """In two moves, since Firefox's driver would skip one to where it last put the pointer."""
        x, y = self.offset(down, across, canvas, pane)
        return self.actions().move_to_element_with_offset(self(canvas), x, y + 1).move_by_offset(0, -1)

    def do(self, actions):
        actions.perform()
        self.settle()

    def trace(self, colour, canvas="#plot"):
        """For each column of pixels that a line passes, its share of the way across and of its top's way down."""
        pixels = self.pixels(canvas)
        channels = (pixels[..., None] >> np.array([16, 8, 0]) & 255) - (colour >> np.array([16, 8, 0]) & 255)
        is_line = abs(channels).max(-1) < 110
        is_line &= np.ptp(pixels[..., None] >> np.array([16, 8, 0]) & 255, axis=-1) > 60  # which grey is not
        columns = np.flatnonzero(is_line.any(0))
        return (columns + 0.5) / pixels.shape[1], is_line.argmax(0)[columns] / len(pixels)

    def x_at(self, share, canvas="#plot", log=False):
        """By the ticks, which are numbers."""
        ticks, scaled = self.ticks("below", canvas), np.log if log else np.asarray
        line = np.polyfit(list(ticks.values()), scaled(list(map(float, ticks))), 1)
        return (np.exp if log else np.asarray)(np.polyval(line, share))

    def scroll(self, down, across, times):
        actions, origin = (
            self.actions(),
            ScrollOrigin.from_element(self("#plot"), *self.offset(down, across)),
        )
        for _ in range(times):
            actions.scroll_from_origin(origin, 0, -300)
        self.do(actions)

    def value_at(self, *place, **where):
        self.do(self.point(*place, **where))
        return self("#value").text

    def pixels(self, canvas="#plot", pane=0):
        """Inside the plot's frame, as 0xRRGGBB."""
        script = """
            const [canvas, { left, top, width, height }] = arguments;
            const { data } = canvas.getContext("2d").getImageData(left, top, width, height);
            return new Uint8Array(data.buffer).toBase64();
        """
        box = self.box(canvas, pane)
        data = np.frombuffer(base64.b64decode(self.run(script, self(canvas), box)), ">u4") >> 8
        return data.reshape(int(box["height"]), -1)

    def colour_at(self, down, across, pane=0):
        box = self.box(pane=pane)
        place = int(box["left"] + across * box["width"]), int(box["top"] + down * box["height"])
        script = "return [...arguments[0].getContext('2d').getImageData(...arguments[1], 1, 1).data]"
        return int.from_bytes(self.run(script, self("#plot"), place)[:3])

    def saved(self, suffix, button, meanwhile=lambda: None):
        for old in self.downloads.iterdir():
            old.unlink()
        self(button).click()
        meanwhile()
        return self.until(lambda: [each for each in self.downloads.glob(f"*{suffix}") if each.stat().st_size])[0]

    def export(self, suffix):
        self("#export").click()
        return self.saved(suffix, f"[data-export='{suffix}']")

    def python(self, **names):
        self("#export").click()
        self.click("[data-export=python]")
        exec(self("#dialog-text").text, names)
        self("#dialog-close").click()
        return names["values"]


def write_scan(path):
    with h5py.File(path, "w") as file:
        file.attrs["default"] = "entry"
        entry = file.create_group("entry")
        entry.attrs.update(signal="counts", axes=["energy", ".", ".", "."])
        entry.create_dataset("counts", data=values((4, 5, 6, 7)), chunks=(1, 2, 3, 7), compression="gzip")
        entry.create_dataset("energy", data=[7.0, 7.5, 8.0, 8.5]).attrs["units"] = "keV"
        hot = file.create_dataset("hot", (5000, 5000), "f4", chunks=(500, 500))
        hot[1234, 4321], hot[:500, :500] = 9, np.nan
        file["angle"] = np.arange(5000.0)
        hot.dims[1].attach_scale(file["angle"])
        file.create_dataset("huge", (10**4, 10**4, 10**4), "u1", chunks=(100, 100, 100))
        file.create_dataset("damaged", (9,), "i4", compression="gzip").id.write_direct_chunk((0,), b"nonsense")
        file.update(
            scalar=2.5,
            stack=values((30, 8, 10)),
            empty=np.zeros((0, 3)),
            text=["=1+1", "b"],
            records=np.array([(-1, 2.5)], [("@n", "i4"), ("v", "f8")]),
        )
        file.create_dataset("<img src=x onerror=alert(1)>", data=[1]).attrs["<b>key</b>"] = "<script>alert(2)</script>"
        many = file.create_group("many")
        for number in range(100_000):
            many.id.links.create_hard(b"n%06d" % number, file.id, b"scalar")
    return path


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("viewer") / "scan.nxs")


@pytest.fixture(scope="session")
def address(scan):
    """Of the command, whose server is another process."""
    command = [sys.executable, "-m", "slabwise", "view", scan, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=30)[1], server.returncode) == ("", 0)


@pytest.fixture
def get(address):
    return Client(address)


@pytest.fixture
def serve():
    """Starts a viewer in this process, and gives a client of it."""
    with contextlib.ExitStack() as viewers:

        def start(*source, **options):
            viewer = viewers.enter_context(sw.view(*source, **options))
            client = Client(viewer.url)
            client.viewer = viewer
            return client

        yield start


@pytest.fixture
def writer():
    """Starts another process that has a file open as `file`, and gives a function that runs statements there."""
    code = """if True:
        import sys, json, h5py, numpy as np
        path = sys.argv[1]
        for line in sys.stdin:
            exec(json.loads(line))
            print(flush=True)
    """
    with contextlib.ExitStack() as writers:

        def start(path):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = writers.enter_context(subprocess.Popen([sys.executable, "-c", code, path], **pipes))

            def run(statements):
                print(json.dumps(textwrap.dedent(statements)), file=process.stdin, flush=True)
                assert process.stdout.readline()

            run("file = h5py.File(path, 'w', libver='latest')")
            return run

        yield start


@pytest.fixture
def damaged(path):
    return write_hanging(path)


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request, address, tmp_path_factory):
    """pytest runs all the tests in one browser before it starts the next."""
    with start_browser(request.param, downloads := tmp_path_factory.mktemp("downloads"), SPY) as driver:
        yield Page(driver, address, downloads)


@pytest.fixture
def page(browser):
    yield browser
    browser.check()


@pytest.fixture
def show(page, serve):
    """Opens the page on a viewer of its own."""

    def start(source, state="", **options):
        client = serve(source, **options)
        page.load(state, client.viewer.url)
        return client.viewer

    yield start
    page.leave()
