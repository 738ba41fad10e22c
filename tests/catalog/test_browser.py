import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh, column
from tests.support.monitoring import Watch
from tests.support.sites import site_of

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=console.error(1)> quota"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    mesh = billing_mesh(tmp_path_factory.mktemp("browser"))
    Watch(mesh).run()
    mesh.subscriptions(10, grace=3)
    Watch(mesh).run(hours=1)
    columns = [column("customerID"), column("größe_" * 12, description=MARKUP, businessName="Café")]
    for number in range(60):
        mesh.product(f"shop.{'long_name_' * 5 * (number == 0)}t{number}_v1", columns, csv="")
    return site_of(mesh, hours=2).folder


@pytest.fixture(scope="module")
def tab():
    with browser_page() as tab:
        yield tab


@pytest.fixture
def page(tab, site):
    errors = []
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto((site / "index.html").as_uri())
    yield tab
    assert errors == []


def test_search_a_product_and_follow_its_lineage_by_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("subscription")
    expect(page.get_by_role("option").first).to_contain_text(SUBSCRIPTIONS)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Subscriptions Broken")

    page.locator("a.node", has_text="Board dashboard").focus()
    page.locator("a.node", has_text="mrr_v1").focus()
    expect(page.locator(".node.traced")).to_have_count(3)
    page.keyboard.press("Enter")
    expect(page.locator(".lead .key")).to_have_text(MRR)
    expect(page.locator(".node.focus")).to_be_in_viewport()

    page.locator("a.node", has_text="subscriptions_v1").click()
    page.locator("a.node", has_text="Board dashboard").click()
    expect(page.locator("h1")).to_have_text("Board dashboard")


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("customer id", "columncustomerID"),
        ("customerid t7", "columncustomerIDshop.t7_v1"),
        ("cafe", "termCafé"),
        ("billing.subscriptions_v1", f"product{SUBSCRIPTIONS}"),
        ("finance", "teamfinance"),
        ("trial", "columnstatus"),
        ("(quota", MARKUP),
    ],
)
def test_search_finds_things_as_people_type_them(page, typed, first):
    page.locator("#search").fill(typed)
    expect(page.get_by_role("option").first).to_contain_text(first)


def test_arrows_choose_a_result_and_a_column_opens_at_its_row(page):
    page.locator("#search").fill("no such thing")
    expect(page.locator(".found")).to_contain_text("Nothing")
    page.locator("#search").fill("cents")
    expect(page.locator("#results a")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".lead .key")).to_have_text(MRR)
    expect(page.locator("tr:target")).to_be_in_viewport()


def test_a_large_mesh_folds_its_domains_until_asked_or_filtered(page):
    rows = page.locator("tr[data-health]:visible")
    expect(rows).to_have_count(0)
    page.get_by_label("Products of shop").click()
    expect(rows).to_have_count(60)
    page.get_by_label("Filter by health").select_option("Broken")
    expect(rows).to_have_count(1)


def test_an_old_page_says_that_it_is_old(page):
    expect(page.locator(".above")).to_contain_text("days ago, so health may have changed")


def test_figures_sort_with_no_data_last(page, site):
    page.goto((site / "metrics.html").as_uri())
    for largest in (SUBSCRIPTIONS, MRR):
        page.get_by_role("button", name="Storage").click()
        expect(page.locator("tbody th").first).to_have_text(largest)


def test_a_long_table_shows_its_start_until_it_is_filtered_or_opened(page, site):
    page.goto((site / "metrics.html").as_uri())
    rows = page.locator("tbody tr:visible")
    expect(rows).to_have_count(24)
    page.get_by_label("Filter products").fill("SHOP t59")
    expect(rows).to_have_count(1)
    page.get_by_label("Filter products").fill("")
    page.get_by_role("button", name="Show all 62").click()
    expect(rows).to_have_count(62)


def test_every_kind_of_page_fits_a_phone_and_has_a_dark_form(page, site):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    kinds = ("*", "products/billing*", "products/*long*", "domains/*", "teams/*", "dashboards/*")
    for file in (file for kind in kinds for file in site.glob(f"{kind}.html")):
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, file.name
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 25)")
