"""Chromium and Firefox, without a window, and with nothing that would make them ask another host."""

import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

from selenium import webdriver
from selenium.common import WebDriverException

WIDTH, HEIGHT = 1200, 760
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-smooth-scrolling --disable-site-isolation-trials "
    "--disable-features=SpareRendererForSitePerProcess,BackForwardCache,RenderDocument,WebUIOmniboxPopup,InitialWebUI"
)
FIREFOX_OFF = """
    app.normandy.enabled app.shield.optoutstudies.enabled app.update.auto browser.discovery.enabled
    browser.newtabpage.enabled browser.region.update.enabled browser.safebrowsing.blockedURIs.enabled
    browser.safebrowsing.downloads.enabled browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.search.suggest.enabled browser.search.update browser.topsites.contile.enabled
    datareporting.healthreport.uploadEnabled datareporting.policy.dataSubmissionEnabled
    datareporting.usage.uploadEnabled dom.push.connection.enabled extensions.blocklist.enabled
    extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled extensions.update.enabled
    media.gmp-manager.updateEnabled network.captive-portal-service.enabled network.connectivity-service.enabled
    network.prefetch-next network.proxy.allow_bypass network.proxy.failover_direct toolkit.telemetry.enabled
    toolkit.telemetry.unified
    browser.download.alwaysOpenPanel dom.ipc.processPrelaunch.enabled fission.autostart general.smoothScroll
"""
FIREFOX_SETTINGS = {
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.proxy.type": 0,
    "browser.download.folderList": 2,  # the folder that is named
    "dom.ipc.processCount": 1,
    "dom.navigation.navigationRateLimit.count": 0,
    "ui.prefersReducedMotion": 1,
}
# With the first, Firefox ends itself sooner than connect to another host.
FIREFOX_ENVIRONMENT = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}


def program(*names):
    folders = os.pathsep.join([str(Path(__file__).parents[1] / ".venv/geckodriver/bin"), *os.get_exec_path()])
    found = next(filter(None, (shutil.which(name, path=folders) for name in names)), None)
    assert found, f"{names[-1]} is missing. scripts/test installs it."
    return found


class Chromium(webdriver.Chrome):
    def __init__(self, downloads, script):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium-headless-shell", "chromium")  # the lighter
        for flag in CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(program("chromedriver")))
        self.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": f"{{{script}}}"})
        self.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})

    def resize(self, width=WIDTH, height=HEIGHT):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def quit(self):
        with contextlib.suppress(WebDriverException):  # the driver would end only the script that starts the browser
            self.execute_cdp_cmd("Browser.close", {})
        super().quit()


class Firefox(webdriver.Firefox):
    def __init__(self, downloads, script):
        options = webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = program("firefox-esr", "firefox"), True
        options.add_argument("--headless")
        settings = dict.fromkeys(FIREFOX_OFF.split(), False) | FIREFOX_SETTINGS
        for name, value in (settings | {"browser.download.dir": str(downloads)}).items():
            options.set_preference(name, value)
        service = webdriver.FirefoxService(program("geckodriver"), env=os.environ | FIREFOX_ENVIRONMENT)
        super().__init__(options, service)
        self.script.add_preload_script(f"() => {{{script}}}")

    def resize(self, width=WIDTH, height=HEIGHT):
        size = {"width": width, "height": height}
        self.browsing_context.set_viewport(context=self.current_window_handle, viewport=size)


BROWSERS = {"chromium": Chromium, "firefox": Firefox}


def start_browser(name, downloads, script):
    """`script` runs in each page before the page's own."""
    with mock.patch.dict(os.environ, SE_OFFLINE="true", SE_AVOID_STATS="true"):  # Selenium is to download nothing
        driver = BROWSERS[name](downloads, script)
    driver.resize()
    return driver
