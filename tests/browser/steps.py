"""What several tests do to a page or a service."""

from playwright.sync_api import Locator, Page

from harness.stream import Stream

# It has no slash, so that it can be a file's name.
MARKUP = """<img src=x onerror=alert(1)><b>"bold" &amp; 'co'.csv"""


def link(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("link", name=name, exact=True)


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def field(page: Page, name: str) -> Locator:
    return page.locator(f"[name={name}]")


def fact(page: Page, name: str) -> Locator:
    return page.locator(f"dt:text-is('{name}') + dd")


def row(within: Page | Locator, text: str) -> Locator:
    return within.get_by_role("row").filter(has_text=text)


def put_trigger(service, name: str, job: str = "echo", **options) -> None:
    service.call("PUT", f"triggers/{name}", {"path": service.path, "job": job, **options})


def park(stream: Stream, error: str) -> None:
    """Reports every file of the next batch as failed."""
    batch = stream.lease()
    stream.commit(batch, failed=[{"url": file["url"], "error": error} for file in batch["files"]])
