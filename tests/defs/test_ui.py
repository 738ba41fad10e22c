import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.dev import dev

pytestmark = pytest.mark.browser


def test_the_ui_shows_the_contract_and_the_refused_value(folder, dmesh):
    assert dmesh("demo").code == 0
    with (
        dev(folder / "dmesh-demo") as url,
        browser_page(viewport={"width": 1400, "height": 800}) as page,
    ):

        def shows(text):
            expect(page.get_by_text(text).first).to_be_visible(timeout=90_000)

        page.goto(f"{url}/assets/billing/subscriptions_v1")
        shows("What each customer subscribes to")
        shows("one of STARTER, TEAM, BUSINESS")
        shows("billing-oncall@example.com")
        shows("Revenue dashboard")

        page.goto(f"{url}/assets/billing/subscriptions_v1?view=checks&checkDetail=status")
        shows("847 of 10,000 rows hold 'GRACE_PERIOD'")
        expect(page.get_by_role("cell", name="GRACE_PERIOD", exact=True)).to_be_visible()
        page.screenshot(path=folder / "refusal.png")

        page.goto(f"{url}/assets/analytics/cohorts_v1?view=checks&checkDetail=caveats")
        shows("Provisional: ")

        page.goto(f"{url}/runs")
        shows("dmesh_run")
