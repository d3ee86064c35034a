import shutil

import pytest
from live import EXAMPLES, one
from playwright.sync_api import expect, sync_playwright

import hire

pytestmark = pytest.mark.chromium


@pytest.fixture(scope="module")
def cluster():
    with hire.live_cluster("leaf-spine:2,2,2", switch="builtin", net="local") as running:
        running.submit(EXAMPLES / "requests/training.yaml")
        for name in ("first", "second"):
            running.submit(
                one(name, "cache", {"netcache": {"switches": 2, "sram": "9MB", "locality": "tor"}})
            )
        running.submit(one("late", "cache", {"netcache": {"locality": "tor"}, "server": {}}))
        yield running


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


def test_the_page_shows_the_cluster_follows_it_and_asks_nobody_else(cluster, page):
    endpoint, asked, errors = cluster.state.read_endpoint(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(endpoint["url"] + "/#token=wrong")
    expect(page.locator("#summary")).to_contain_text("with its token")
    page.goto(endpoint["page"])
    expect(page.locator("#summary")).to_contain_text("4 of 4 requests live")
    errors.clear()

    leaf = page.locator('.switch[data-name="leaf1"]')
    expect(leaf.locator(".part.shared")).to_have_count(1)
    assert {"first netcache: 9M", "second netcache: 9M"} < set(
        leaf.locator(".part title").all_text_contents()
    )
    expect(page.locator("#rounds li").last).to_contain_text("late")

    page.get_by_role("button", name="training").click()
    expect(page.locator("#explanation")).to_contain_text("gradients: sharp on")
    composites = cluster.request("training")["composites"].values()
    marked = {machine.get_attribute("data-name") for machine in page.locator("g.chosen").all()}
    assert marked == {
        name for composite in composites for name in composite["switches"] + composite["servers"]
    }
    assert page.locator(".link.chosen").count() == len(cluster.explain("training")["links"]) > 0

    page.get_by_role("button", name="late").click()
    expect(page.locator("#explanation")).to_contain_text("leaf1 is short of SRAM")
    cluster.testbed.set_link("leaf1", "spine1", up=False)
    expect(page.locator(".link.broken")).to_have_count(1)
    assert errors == []
    assert all(url.startswith(endpoint["url"]) for url in asked)


def test_markup_in_what_the_controller_says_stays_text(cluster, page):
    markup = "<img src=x onerror=alert(1)>"

    def rename(route):
        route.fulfill(body=route.fetch().text().replace("second", markup))

    page.route("**/v1/view", rename)
    page.goto(cluster.state.read_endpoint()["page"])
    expect(page.locator("#requests")).to_contain_text(markup)
    assert page.locator("img").count() == 0
