"""Who may open the dashboard."""

import socket

from browsing import key, press, says
from helpers import serving, wait_until
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def opens(url, host):
    """Whether a page that was loaded under this name gets a session. Only loopback is dialled."""
    port = int(url.rpartition(":")[2])
    try:
        with connect(
            f"ws://{host}:{port}/_stcore/stream", sock=socket.create_connection(("127.0.0.1", port))
        ):
            return True
    except InvalidStatus:
        return False


def test_on_loopback_it_answers_to_no_other_name(store):
    with serving("dashboard", store=store) as url:
        assert [opens(url, host) for host in ("localhost", "other.invalid")] == [True, False]


def log_in(page, token):
    page.get_by_role("textbox", name="Token").fill(token)
    press(page, "Log in")


def test_behind_a_proxy_a_token_gives_the_visitors_role_and_name(tab, ledger, store):
    case = ledger.case("t-1", "PRIVATE words")
    case.propose("a", "x"), case.propose("b", "y"), case.decide()
    tokens = {
        role: ledger.tokens.create(f"the-{role}", role) for role in ("app", "analyst", "reviewer")
    }
    with serving(
        "dashboard", "--allow-writes", "--allow-host", "stats.invalid", store=store
    ) as url:
        assert [opens(url, host) for host in ("stats.invalid", "other.invalid")] == [True, False]
        log_in(page := tab(f"{url}/review"), tokens["app"])
        says(page, "is of the role app")
        assert "PRIVATE" not in page.content()
        log_in(page, tokens["analyst"])
        says(page, "log in with the role reviewer or admin")

        log_in(page := tab(f"{url}/review"), tokens["reviewer"])
        says(page, "PRIVATE words"), says(page, "Skip")
        expect(page.get_by_role("textbox", name="Your name")).to_have_count(0)
        key(page, "1", "Recorded")
        assert wait_until(lambda: case.decisions[-1].review).reviewer == "the-reviewer"
        ledger.tokens.revoke(ledger.tokens.list()["id"][-1])
        says(page, "was revoked")
