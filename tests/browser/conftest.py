"""Fixtures. Every test gets its own service and browser profile, and fails on a script error or an outside request."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("harness")

from folder import FolderService  # noqa: E402

from harness.process import OFFLINE  # noqa: E402
from harness.wait import TIMEOUT_SECONDS  # noqa: E402

os.environ.update(OFFLINE)
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)

STAY_ON_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
]

TABLES = """
[jobs.echo]
command = ["cat"]

[jobs.picky]
command = ["sh", "-c", "test -e mended || { echo '<b>not mended</b>'; exit 3; }"]
retries = 0

[tokens.viewer]
secret_env = "VIEWER_TOKEN"
role = "read"
paths = ["store/in/open/"]
"""

# Chromium logs a page that is a refusal as an error. Other failed loads are caught by their responses.
REFUSAL = re.compile(r"Failed to load resource: the server responded with a status of 4\d\d")


@pytest.fixture(scope="session")
def browser():
    executable = shutil.which("chromium")
    assert executable, "chromium is missing: .ci/browser installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=STAY_ON_LOOPBACK)


@pytest.fixture
def viewer_token():
    return "dummy-viewer-token-for-the-browser-tests"


@pytest.fixture
def service(tmp_path, viewer_token):
    with FolderService(tmp_path, TABLES, {"VIEWER_TOKEN": viewer_token}) as running:
        running.wait_for_first_listing()
        yield running


@pytest.fixture
def faults():
    """What the browser saw go wrong. A test that causes a fault takes it out."""
    seen = []
    yield seen
    assert seen == []


@pytest.fixture
def visitor(browser, service, faults):
    """A page that is not signed in."""

    def on_message(message):
        if message.type in ("error", "warning") and not REFUSAL.match(message.text):
            faults.append(message.text)

    def on_response(response):
        if response.status >= (500 if response.request.is_navigation_request() else 400):
            faults.append(f"{response.status} from {response.url}")

    context = browser.new_context(base_url=service.url)
    context.set_default_timeout(TIMEOUT_SECONDS * 1000)
    context.on("console", on_message)
    context.on("response", on_response)
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("request", lambda request: request.url.startswith(f"{service.url}/") or faults.append(request.url))
    yield context.new_page()
    context.close()


@pytest.fixture
def page(visitor, service):
    """The overview, signed in by the link that `serve` printed."""
    visitor.goto(service.sign_in_link())
    expect(visitor.get_by_role("heading", name="Locations")).to_be_visible()
    return visitor
