"""Managing triggers."""

from playwright.sync_api import expect
from steps import MARKUP, button, fact, field, link, put_trigger, row


def test_add_a_trigger_see_its_run_and_pause_it(page, service):
    link(page, "Triggers").click()
    link(page, "Add trigger").click()
    page.get_by_label("Name").fill("sales")
    field(page, "job").select_option("echo")
    field(page, "path").fill(service.path)
    button(page, "Save").click()
    expect(page.get_by_text("It has not run yet")).to_be_visible()

    url = service.drop(MARKUP)
    expect(row(page, "Run 1")).to_contain_text("succeeded")
    link(page, "Run 1").click()
    expect(link(page, url)).to_be_visible()
    expect(page.locator("pre")).to_contain_text("<img src=x onerror=alert(1)><b>")
    expect(page.locator("main img, main b")).to_have_count(0)

    link(page, "sales").click()
    button(page, "Pause").click()
    expect(page.locator("#state")).to_have_text("paused")
    second = service.drop("second.csv")
    expect(fact(page, "Pending files")).to_have_text("1")
    assert len(service.call("GET", "triggers/sales/runs")["runs"]) == 1

    button(page, "Resume").click()
    expect(row(page, "Run 2")).to_contain_text("succeeded")
    link(page, "Run 2").click()
    expect(page.locator("td.path")).to_have_text([second])


def test_an_edit_changes_only_what_was_edited(page, service):
    options = {
        "min_time_between_triggers_seconds": 900,
        "wait_after_last_change_seconds": 0.5,
        "max_wait_seconds": 30,
        "wait_for": "_SUCCESS",
        "glob": "*.csv",
        "include_hidden": True,
        "allow_overwrites": True,
        "modified_after": "2020-01-02T03:04:05.678Z",
    }
    put_trigger(service, "sales", "picky", **options)
    before = service.call("GET", "triggers/sales")

    page.goto("/triggers/sales")
    link(page, "Edit").click()
    page.get_by_label("Glob").fill("*.json")
    button(page, "Save").click()

    expect(page.get_by_role("heading", name="sales", exact=True)).to_be_visible()
    after = service.call("GET", "triggers/sales")
    kept = ["path", "job", *options]
    assert {key: after[key] for key in kept} == {key: before[key] for key in kept} | {"glob": "*.json"}


def test_each_choice_for_overwrites_is_saved_and_shown(page, service):
    put_trigger(service, "sales")
    choices = {
        "Comes as a new file": "as_new",
        "Replaces the earlier one": True,
        "Is passed over": False,
        "Is parked": None,
    }
    page.goto("/triggers/sales")
    shown = "Is parked"

    for label, value in choices.items():
        link(page, "Edit").click()
        expect(field(page, "allow_overwrites").locator("option:checked")).to_have_text(shown)
        field(page, "allow_overwrites").select_option(label=label)
        button(page, "Save").click()
        expect(page.get_by_role("heading", name="sales", exact=True)).to_be_visible()
        assert service.call("GET", "triggers/sales")["allow_overwrites"] == value
        shown = label


def test_delete_asks_first(page, service):
    put_trigger(service, "sales")
    page.goto("/triggers/sales")

    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Delete").click()
    page.reload()
    assert service.request("GET", "triggers/sales").status_code == 200

    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_text("Add the first one")).to_be_visible()
    assert service.request("GET", "triggers/sales").status_code == 404


def test_a_refused_form_keeps_what_was_typed(page, service):
    page.goto("/edit-trigger")
    page.get_by_label("Name").fill("sales")
    field(page, "path").fill(f"{service.path}*.csv")
    button(page, "Save").click()

    expect(page.get_by_role("alert")).to_contain_text("glob")
    expect(page.get_by_label("Name")).to_have_value("sales")
    expect(field(page, "path")).to_have_value(f"{service.path}*.csv")


def test_the_form_tests_the_connection_and_saves_nothing(page, service):
    page.goto("/edit-trigger")
    field(page, "path").fill(service.path)
    button(page, "Test connection").click()

    expect(row(page.locator("#checks"), "can be listed").locator(".pill")).to_have_text("ok")
    expect(field(page, "path")).to_have_value(service.path)
    assert service.call("GET", "triggers")["triggers"] == []


def test_a_failed_run_shows_its_output_and_can_be_retried(page, service):
    put_trigger(service, "sales", "picky")
    service.drop("a.csv")
    page.goto("/triggers/sales")
    expect(row(page, "Run 1")).to_contain_text("failed")
    link(page, "Run 1").click()
    expect(page.locator("pre")).to_have_text("<b>not mended</b>")

    (service.folder / "mended").touch()
    link(page, "sales").click()
    button(page, "Retry parked files").click()
    expect(row(page, "Run 2")).to_contain_text("succeeded")
    expect(fact(page, "Parked files")).to_have_text("0")


def test_the_keyboard_alone_adds_and_pauses_a_trigger(page, service):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                expect(target).not_to_have_css("outline-style", "none")
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def activate(target):
        tab_to(target)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.keyboard.press("Tab")
    expect(link(page, "Skip to the content")).to_be_focused()
    expect(link(page, "Skip to the content")).to_be_in_viewport()
    activate(link(page, "Triggers"))
    activate(link(page, "Add trigger"))
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type("sales")
    tab_to(field(page, "path"))
    page.keyboard.type(service.path)
    activate(field(page, "path"))
    activate(button(page, "Pause"))
    expect(page.locator("#state")).to_have_text("paused")


def test_the_focus_stays_on_its_link_while_rows_are_added_above(page, service):
    put_trigger(service, "sales")
    service.drop("a.csv")
    page.goto("/triggers/sales")
    expect(row(page, "Run 1")).to_contain_text("succeeded")
    link(page, "Run 1").focus()

    service.drop("b.csv")
    expect(row(page, "Run 2")).to_contain_text("succeeded")
    assert page.evaluate("document.activeElement.textContent") == "Run 1"
