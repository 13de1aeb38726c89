"""The page in a real browser. .ci/browser runs these, and leaves screenshots in build/screenshots."""

import pytest
from support import ROOT, saved
from view_samples import (
    chromium,
    eventful_record,
    hostile_run,
    long_record,
    long_run,
    page_of,
    reply,
    saving_run,
    user,
    write_record,
)

pytestmark = pytest.mark.browser

PHONE, DESKTOP, HEIGHT = 390, 1280, 800
at_both_widths = pytest.mark.parametrize("width", [PHONE, DESKTOP])
SOURCES = {
    "guard-recovers": lambda _: ("run", "guard-recovers"),
    "compaction-fails": lambda _: ("run", "compaction-fails"),
    "long-run": lambda folder: ("run", saved(folder, long_run())),
    "approval": lambda _: ("run", "approval-survives-a-kill"),
    "saving": lambda folder: ("run", saved(folder, saving_run())),
    "hostile": lambda folder: ("run", saved(folder, hostile_run())),
    "record": lambda folder: ("show", eventful_record(folder)),
    "unbroken": lambda folder: (
        "show",
        write_record(folder, [user("W" * 9000), reply("W" * 300, model="W" * 300)]),
    ),
}
# The lowest contrast of any text with what is behind it, by the formula of WCAG 2.
LOWEST_CONTRAST = """() => {
  const canvas = document.createElement("canvas").getContext("2d", {willReadFrequently: true}), known = {};
  const luminance = colour => known[colour] ??= (() => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map(v => v / 255).map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  })();
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return [...document.body.querySelectorAll("*")]
    .filter(element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(element => [getComputedStyle(element).color, behind(element)].map(luminance))
    .reduce((lowest, pair) => Math.min(lowest, (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05)), 21);
}"""
# A batch hides what overflows it, so the page's own width does not tell.
TOO_WIDE = """() => [...document.querySelectorAll("html, .batch, .whole, #context")]
  .filter(element => element.scrollWidth > element.clientWidth + 1).map(element => element.outerHTML.slice(0, 80))"""
LAID_OUT = "elements => elements.filter(e => e.checkVisibility({contentVisibilityAuto: true})).length"


@pytest.fixture(scope="module")
def browser(pages):
    """The runs come first, because virtual time cannot start under Playwright's event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in SOURCES}
    return {name: page_of(folder, *SOURCES[name](folder)) for name, folder in folders.items()}


@pytest.fixture
def visit(browser):
    """Opens a page, and holds it to loading nothing, running nothing and logging nothing."""
    opened, noise = [], []

    def visit(path, width=DESKTOP, scheme="light"):
        page = browser.new_page(viewport={"width": width, "height": HEIGHT}, color_scheme=scheme)
        opened.append(page)
        page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda what: noise.append(what))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in opened:
        page.context.close()
    assert not noise


def settle(page):
    """Batches that come into view are laid out over the next frames."""
    for _ in range(4):
        page.evaluate("new Promise(requestAnimationFrame)")


def is_in_view(page, selector):
    """Whether the start of an element is on the screen, and not under the bar of links."""
    settle(page)
    return (
        page.locator("nav").bounding_box()["height"]
        <= page.locator(selector).bounding_box()["y"]
        < HEIGHT - 20
    )


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if text in page.locator(":focus").inner_text():
            assert page.locator(":focus").evaluate("e => getComputedStyle(e).outlineStyle") != "none"
            return
    pytest.fail(f"the keyboard did not reach {text!r}")


@at_both_widths
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("name", SOURCES)
def test_every_page_is_readable(visit, pages, name, scheme, width):
    page = visit(pages[name], width, scheme)
    for section in ("outcome", "record"):
        page.click(f"nav a[href='#{section}']")
        settle(page)
        page.screenshot(path=ROOT / f"build/screenshots/{name}-{section}-{width}-{scheme}.png")
    first = page.locator("#record .part").first
    assert (first.bounding_box()["width"] > 300, first.inner_text() != "") == (True, True)
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate(TOO_WIDE) == []


@at_both_widths
def test_the_outcome_and_the_chart_are_on_the_first_screen(visit, pages, width):
    page = visit(pages["compaction-fails"], width)
    assert is_in_view(page, ".card .part:has-text('Advice')")
    assert is_in_view(page, ".plot")


def test_the_context_stays_beside_the_record(visit, pages):
    page = visit(pages["long-run"])
    page.goto(f"{page.url}#e400")
    assert [is_in_view(page, "#e400"), is_in_view(page, "#context")] == [True, True]
    entry, context = (page.locator(name).bounding_box() for name in ("#e400", "#context"))
    assert entry["x"] + entry["width"] < context["x"]


@at_both_widths
def test_the_keyboard_reaches_a_failure_and_opens_a_long_text(visit, pages, width):
    page = visit(pages["guard-recovers"], width)
    tab_to(page, "Request failed")
    page.keyboard.press("Enter")
    assert is_in_view(page, ".entry:target:has-text('acme E17')")
    page = visit(pages["guard-recovers"], width)
    tab_to(page, "Record")
    page.keyboard.press("Enter")
    tab_to(page, "Find me a flight")
    assert not page.locator("#e1 .whole").is_visible()
    page.keyboard.press("Enter")
    assert page.locator("#e1 .whole").inner_text().count("(fares)") == 600


@at_both_widths
def test_links_land_on_their_entries_in_a_long_record(visit, tmp_path, width):
    page = visit(page_of(tmp_path, "show", long_record(tmp_path, 5000)), width)
    for position in (99, 40, 0):
        page.locator("#incidents a").nth(position).press("Enter")
        assert is_in_view(page, f"#e{position * 50 + 49}:target")
    assert 0 < page.eval_on_selector_all(".entry", LAID_OUT) < 500


def test_the_keyboard_goes_on_into_entries_that_were_out_of_view(visit, tmp_path):
    entries = [user("Short.")] * 400 + [user("Far down\n" * 9)]
    page = visit(page_of(tmp_path, "show", write_record(tmp_path, entries)))
    page.click("nav a[href='#record']")
    tab_to(page, "Far down")
    assert is_in_view(page, "#e401")


@pytest.mark.parametrize("unit", ["a line\n", "unbroken"])
def test_a_huge_message_is_laid_out_only_where_it_is_read(visit, tmp_path, unit):
    record = write_record(tmp_path, [user(unit * 1_000_000 + "THE END"), reply("Short.")])
    page = visit(page_of(tmp_path, "show", record), PHONE)
    page.click("#e1 summary")
    page.locator("#e1 .whole > div").last.scroll_into_view_if_needed()
    settle(page)
    assert page.locator("#e1 .whole > div").last.inner_text().endswith("THE END")
    assert page.locator("#e1").bounding_box()["height"] < HEIGHT
    assert page.eval_on_selector_all("#e1 .whole > div > *", LAID_OUT) < 10
