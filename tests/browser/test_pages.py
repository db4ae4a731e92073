"""Signing in, locations, streams and finding a file."""

import shutil

import pytest
from playwright.sync_api import expect
from steps import MARKUP, button, fact, link, park, put_trigger, row

from harness.stream import Stream


def test_the_link_signs_in_once(page, service):
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    page.goto(service.sign_in_link())
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    page.goto("/triggers")
    expect(page).to_have_url("/sign-in")


def test_a_pasted_token_brings_its_role_and_paths(visitor, service, viewer_token):
    allowed = service.drop("open/a.csv")
    hidden = service.drop("closed/salaries.csv")
    service.wait_for(lambda: len(service.files()) == 2, "both files")
    put_trigger(service, "sales", path=f"{service.path}open/")

    visitor.goto("/")
    visitor.get_by_label("Token").fill("a-wrong-token")
    button(visitor, "Sign in").click()
    expect(visitor.get_by_role("alert")).to_contain_text("not known")
    visitor.get_by_label("Token").fill(f" {viewer_token} ")
    button(visitor, "Sign in").click()

    link(visitor, "lake").click()
    expect(visitor.locator("#arrivals a")).to_have_attribute("href", link(visitor, allowed).get_attribute("href"))
    assert "salaries" not in visitor.content()
    visitor.goto("/triggers/sales")
    expect(visitor.get_by_role("heading", name="sales")).to_be_visible()
    expect(visitor.locator("main button")).to_have_count(0)
    visitor.goto("/find")
    visitor.get_by_label("The file's URL").fill(hidden)
    button(visitor, "Find").click()
    expect(visitor.get_by_role("alert")).to_contain_text("token")


def test_an_arrival_appears_unasked_and_leads_to_its_history(page, service):
    link(page, "lake").click()
    expect(page.get_by_text("Nothing has arrived lately")).to_be_visible()
    url = service.drop("a b+c%20#?.csv")

    page.locator("#arrivals").get_by_role("link", name="a b+c%20#?.csv").click()
    expect(page.get_by_role("heading", name=url)).to_be_visible()
    expect(row(page, "created")).to_contain_text("notification")


def test_the_browser_walks_folders_and_pages(page, service):
    names = [f"{number:03}.csv" for number in range(60)]
    for name in names:
        service.drop(f"day #1/{name}")
    service.wait_for(lambda: len(service.files()) == len(names), "the files")

    page.goto("/locations/lake")
    browser = page.locator("#files")
    link(browser, "day #1/").click()
    expect(browser.locator("td.path")).to_have_text(names[:50])
    link(browser, "Next page").click()
    expect(browser.locator("td.path")).to_have_text(names[50:])


def test_a_lost_folder_shows_in_health_and_in_the_connection_test(page, service):
    link(page, "lake").click()
    button(page, "Test connection").click()
    listing = page.locator("#checks tr", has=page.get_by_role("cell", name="listing", exact=True))
    expect(listing.locator(".pill")).to_have_text("ok")

    shutil.rmtree(service.bucket.root)
    button(page, "Reconcile now").click()
    expect(page.locator("#health")).to_have_text("failing")
    expect(page.locator("#facts .alert")).to_contain_text(str(service.bucket.root))
    button(page, "Test connection").click()
    expect(listing.locator(".pill")).to_have_text("failed")


def test_retry_offers_only_that_parked_file_again(page, service):
    stream = Stream(service, "sales", service.path)
    for name in ("a.csv", MARKUP):
        url = service.drop(name)
        park(stream, "row 7 is cut short")

    link(page, "Streams").click()
    link(page, "sales").click()
    link(page, "parked").click()
    expect(row(page, MARKUP)).to_contain_text("row 7 is cut short")
    button(row(page, MARKUP), "Retry").click()

    expect(fact(page, "Parked")).to_have_text("1")
    assert [file["url"] for file in stream.lease()["files"]] == [url]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_keeps_markup_as_text_and_fits_a_phone(page, service, scheme):
    put_trigger(service, "sales")
    stream = Stream(service, "loader", service.path)
    name = f"{MARKUP}{'long' * 30}"
    url = service.drop(name)
    park(stream, MARKUP)
    service.wait_for(lambda: service.call("GET", "triggers/sales/runs")["runs"], "a run")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme=scheme)

    def check():
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, page.url

    for path in ["/", "/triggers", "/triggers/sales", "/edit-trigger?name=sales", "/streams", "/find"]:
        page.goto(path)
        check()
    for path in ["/locations/lake", "/triggers/sales/runs/1", "/streams/loader", "/streams/loader/batches/1"]:
        page.goto(path)
        expect(page.get_by_role("link", name=name).first).to_be_visible()
        check()
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", name=url)).to_be_visible()
    check()
    red = page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
    assert (red < 128) == (scheme == "dark")


def test_a_page_says_when_it_has_stopped_updating(page, service, faults):
    expect(page.get_by_role("status")).to_be_hidden()
    service.stop()
    expect(page.get_by_role("status")).to_contain_text("no longer updating")
    expect(link(page, "lake")).to_be_visible()

    page.close()
    faults[:] = [fault for fault in faults if "net::ERR_" not in fault]
