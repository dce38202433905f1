"""Steps in a browser that the dashboard's tests share."""

import polars as pl
from playwright.sync_api import expect

from trackrecord.dashboards.menu import PAGES

HOSTILE = "![x](/injected.png) <img src=/injected.png> **bold**"


def settle(page):
    expect(page.locator(".finding").first).to_be_visible()
    expect(
        page.locator('[data-testid="stApp"][data-test-script-state="notRunning"]')
    ).to_be_attached()
    assert not page.get_by_test_id("stException").all_inner_texts()


def visit(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(title := page.get_by_role("heading", name=PAGES[name].question)).to_be_visible()
    settle(page)
    expect(title).to_have_count(1)
    assert not page.locator('p[role="alert"]').all_inner_texts()


def says(page, words):
    expect(page.get_by_test_id("stMain")).to_contain_text(words)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def downloaded(page, place=0):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").locator("visible=true").nth(place).click()
    return pl.read_csv(download.value.path())


def named(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    says(page, f"You are {name}")
    settle(page)


def key(page, pressed, then):
    settle(page)
    page.keyboard.press(pressed)
    says(page, then)
