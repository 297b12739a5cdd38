"""A real browser, for the `browser` fixture."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 90_000

# Chromium otherwise spends most of its time on emulating a GPU, on its own toolbar and on new processes.
# This list of features replaces Playwright's, so its last two lines repeat those that matter here.
UNUSED_FEATURES = """
    InitialWebUI PreloadTopChromeWebUI WebUIOmniboxPopup WebUIOmniboxAimPopup Translate
    ProactivelySwapBrowsingInstance RenderDocument SpareRendererForSitePerProcess
    HttpsUpgrades HttpsFirstBalancedModeAutoEnable MediaRouter OptimizationHints PaintHolding
    AimEnabled LensOverlay NetworkTimeServiceQuerying PreconnectToSearch DestroyProfileOnBrowserClose
"""
OPTIONS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-site-isolation-trials",
    f"--disable-features={','.join(UNUSED_FEATURES.split())}",
]


@contextmanager
def launched():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=OPTIONS) as browser,
    ):
        yield browser
