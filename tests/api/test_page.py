import json
import shutil
import sys

import pytest
from crowded import crowded_recording
from live import EXAMPLES, hire_json, job, one
from playwright.sync_api import expect, sync_playwright

import hire
from hire.view import document
from hire.view.recorded import recorded_run

pytestmark = pytest.mark.chromium
MARKUP = "</script><img src=x onerror=alert(1)>"
HIDE = """(main, display) => new Promise((resolve) => {
    main.style.display = display;
    requestAnimationFrame(() => requestAnimationFrame(resolve));
})"""
CLIENT = f"""
import hire, time
print({MARKUP!r}, flush=True)
with hire.open_composite("first/x", timeout=60) as cache:
    while not time.sleep(0.02):
        cache.get("key")
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return tmp_path_factory.mktemp("page") / "run.jsonl"


@pytest.fixture(scope="module")
def cluster(recording):
    with hire.live_cluster("leaf-spine:2,2,2", switch="builtin", net="local", record=recording) as running:
        running.submit(EXAMPLES / "requests/training.yaml")
        for name in ("first", "second"):
            running.submit(
                one(name, "cache", {"netcache": {"switches": 2, "sram": "9MB", "locality": "tor"}})
            )
        running.submit(one("late", "cache", {"netcache": {"locality": "tor"}, "server": {}}))
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        expect.set_options(timeout=30_000)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1280, "height": 720}, reduced_motion="reduce"), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def select(page, name):
    page.locator(f'#requests button[data-name="{name}"]').click()
    expect(page.locator("#details h2")).to_contain_text(name)


def test_the_page_shows_the_cluster_follows_it_and_asks_nobody_else(cluster, page):
    endpoint, asked = cluster.state.read_endpoint(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(endpoint["url"] + "/#token=wrong")
    expect(page.locator("#notice")).to_contain_text("hire page")
    page.goto(endpoint["page"])
    expect(page.locator("#summary")).to_contain_text("4 of 4 requests live")

    leaf = page.locator('.switch[data-name="leaf1"]')
    titles = {part.get_attribute("title") for part in leaf.locator(".part").all()}
    assert {"shared: 8 stages", "first netcache: 9 MB of SRAM", "second netcache: 9 MB of SRAM"} <= titles
    assert leaf.locator(".figure").first.text_content() == "8/48"

    select(page, "training")
    composites = cluster.request("training")["composites"].values()
    marked = {machine.get_attribute("data-name") for machine in page.locator(".machine.chosen").all()}
    assert marked == {name for each in composites for name in each["switches"] + each["servers"]}
    drawn = page.locator(".link.chosen").get_attribute("d").count("M")
    assert drawn == len(cluster.explain("training")["links"]) > 0

    select(page, "late")
    told = cluster.explain("late")["composites"]["x"]
    assert "of SRAM free, of the 6MB needed" in told["then"][0]
    assert page.locator("#details li").all_text_contents() == told["then"] + told["now"]
    expect(page.locator("#details h2")).to_contain_text("fell back")

    cluster.testbed.set_link("leaf1", "spine1", up=False)
    expect(page.locator("#summary")).to_contain_text("1 link cut")
    expect(page.locator(".link.broken")).to_have_count(1)
    page.locator("#events button", has_text="late is live").click()
    expect(page.locator("#clock")).to_contain_text("Looking back")
    expect(page.locator(".link.broken")).to_have_count(0)
    assert all(url.startswith(endpoint["url"]) for url in asked)


def test_traffic_load_and_logs_show_and_an_open_page_finds_the_next_controller(cluster, page):
    cluster.submit(job("client", [sys.executable, "-c", CLIENT], cpu=2))
    page.goto(hire_json("page", "--logs", "--state", cluster.state.folder)["page"] + "&request=client")
    expect(page.locator(".log")).to_have_text(f"x[0] {MARKUP}")
    assert "logs" not in page.url and page.locator("img").count() == 0
    expect(page.locator(".containers td").nth(1)).to_contain_text(" of 2")
    expect(page.locator(".link.traffic").first).to_be_attached()
    select(page, "first")
    expect(page.locator(".clients")).to_contain_text("On netcache")
    expect(page.locator("#details")).to_contain_text("On servers: not measured")

    cluster.cancel("client")
    cluster.kill_controller()
    expect(page.locator("body.stale #notice")).to_contain_text("This is how things were at")
    cluster.start_controller()
    expect(page.locator("#events")).to_contain_text("A new controller took over")
    expect(page.locator("#notice")).to_be_hidden()
    cluster.testbed.set_host(cluster.request("first")["composites"]["x"]["servers"][0], up=False)
    expect(page.locator("#details")).to_contain_text("Its data was lost in a failure.")
    expect(page.locator("#summary")).to_contain_text("1 host down")


def test_a_recording_opens_as_one_file_in_which_markup_stays_text(cluster, recording, page, tmp_path):
    page.goto(cluster.state.read_endpoint()["page"])  # so that the controller has seen the last request
    expect(page.locator("#requests")).to_contain_text("late")
    lines = recording.read_text().replace("second", json.dumps(MARKUP)[1:-1])
    (tmp_path / "run.jsonl").write_text(lines)
    document.write(recorded_run(tmp_path / "run.jsonl"), tmp_path / "view.html")
    page.goto((tmp_path / "view.html").as_uri())
    expect(page.locator("#requests")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.locator("#events button", has_text="training is live").last.click()
    expect(page.locator("#details")).to_contain_text("gradients: sharp on")


def test_a_large_cluster_fits_each_screen_and_a_selection_comes_into_view(page, tmp_path):
    document.write(recorded_run(crowded_recording(tmp_path / "k8.jsonl")), tmp_path / "view.html")
    outside = """(selector) => [...document.querySelectorAll(selector)].filter((machine) => {
        const [box, map] = [machine, machine.closest("#viewport")].map((e) => e.getBoundingClientRect());
        return box.left < map.left || box.right > map.right || box.bottom > map.bottom;
    }).length"""
    page.goto((tmp_path / "view.html").as_uri())
    colours = page.locator("#requests .swatch").evaluate_all(
        "all => all.map((each) => each.style.background)"
    )
    assert len(set(colours)) == 30
    for width, height in ((1920, 1080), (390, 844), (1280, 720)):
        page.set_viewport_size({"width": width, "height": height})
        page.wait_for_function(f"() => !({outside})('.machine')")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width
    page.locator("#requests button").last.click()
    for display in ("none", ""):
        page.locator("main").evaluate(HIDE, display)
    expect(page.locator(".switch.chosen .label").first).to_be_visible()
    assert page.evaluate(outside, ".chosen.machine") == 0 < page.evaluate(outside, ".machine")
