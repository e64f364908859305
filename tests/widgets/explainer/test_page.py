"""The lesson in a browser: as a widget, and as a saved file."""

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorviz as tv
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tensorviz.widgets.show import widget_of
from tests.browser.chromium import count_colour, grid_point
from tests.widgets.explainer.teaching import BIAS, A, B, dense, failing, softmax, traced

PANELS = ".tv-lesson-stage .tv-lesson-panel"
LARGE = np.arange(300 * 200.0).reshape(300, 200)


class Reader:
    def __init__(self, page):
        self.page = page
        self.formula = page.locator(".tv-lesson-formula")
        self.position = page.locator(".tv-lesson-position")
        self.cards = page.locator(".tv-lesson-card .tv-lesson-panel")

    def canvas(self, panel):
        return self.page.locator(PANELS).nth(panel).locator("canvas")

    def hover(self, panel, *index):
        self.canvas(panel).hover(position=grid_point(self.canvas(panel), index))

    def click(self, panel, *index):
        self.canvas(panel).click(position=grid_point(self.canvas(panel), index))

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def lit(self, selector=PANELS):
        texts = self.page.locator(selector).evaluate_all("all => all.map(p => p.dataset.lit)")
        return [sorted(map(int, text.split())) for text in texts]


@pytest.fixture
def saved(open_page, tmp_path):
    """Give `saved(trace)`, which opens a lesson's file and fails if that asks for anything."""
    asked = []

    def saved(trace, page_options=None, **options):
        explainer, path = tv.Explainer(trace, **options), tmp_path / "lesson.html"
        explainer.save(path)
        explainer.close()
        page = open_page(**page_options or {})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".tv-lesson-stage")
        return Reader(page)

    yield saved
    assert all(url.startswith(("file:", "blob:", "data:")) for url in asked)


def test_pointing_and_stepping_need_no_kernel(mount):
    view = mount(tv.Explainer(traced(dense, A, B, BIAS)))
    reader = Reader(view.page)
    expect(view.page.locator("mark")).to_have_text("a @ b")
    reader.hover(2, 0, 3)
    expect(reader.formula).to_have_text("out[0, 3] = 1·1 + 2·2 + 3·0 = 5")
    assert reader.lit() == [[0, 1, 2], [3, 7, 11], [3]]
    assert count_colour(reader.canvas(1), "tint-1") > 2000
    reader.hover(1, 2, 1)
    expect(reader.formula).to_have_text("b[2, 1] = 1 feeds 2 elements of out")
    assert reader.lit() == [[], [9], [1, 5]]
    reader.formula.hover(position={"x": 1, "y": 1})
    reader.formula.locator("[data-term='1']").first.hover()
    expect(reader.formula).to_contain_text("total so far: 13")
    reader.press("›")
    expect(view.page.locator("mark")).to_have_text("a @ b + bias")
    reader.hover(1, 1, 2)
    expect(reader.formula).to_have_text("bias[2] = 30 feeds 2 elements of out")
    view.page.keyboard.press("ArrowLeft")
    expect(reader.position).to_have_text("step 1 of 2")
    assert not view.requests


def test_traits_go_both_ways(mount):
    explainer = tv.Explainer(traced(dense, A, B, BIAS))
    view = mount(explainer)
    reader = Reader(view.page)
    reader.press("›")
    reader.click(2, 0, 1)
    view.page.keyboard.press("ArrowDown")
    view.settle()
    assert (explainer.step, explainer.selected) == (1, (0, 2))
    explainer.step = 0
    explainer.selected = (1, 0)
    view.page.mouse.move(0, 0)
    expect(reader.formula).to_have_text("out[1, 0] = 4·1 + 5·0 + 6·2 = 16")
    explainer.selected = None
    expect(reader.cards).to_have_count(0)
    explainer.predict = "shape"
    expect(view.page.locator(".tv-lesson-quiz")).to_be_visible()


def test_a_saved_lesson_follows_a_pin_back_to_the_arguments(saved):
    reader = saved(traced(softmax, A / 2))
    reader.press("›")
    reader.press("›")
    reader.click(2, 1, 0)
    expect(reader.cards.locator("b")).to_have_text(["out", "total", "e", "z"])
    assert reader.lit(".tv-lesson-card .tv-lesson-panel") == [[3], [1], [3, 4, 5], [3, 4, 5]]
    reader.cards.nth(2).click()
    expect(reader.position).to_have_text("step 1 of 3")
    reader.page.mouse.move(0, 0)
    expect(reader.formula).to_have_text("3 elements of e lead to out[1, 0]")
    assert reader.lit() == [[3, 4, 5], [3, 4, 5]]
    reader.page.keyboard.press("Escape")
    expect(reader.cards).to_have_count(0)


def test_a_saved_lesson_follows_a_write_through_a_view(saved):
    def program(a):
        y = a * 1
        y[0][1] = a[1, 2]
        return y.sum(1)

    reader = saved(traced(program, A), step=-1, selected=(0,))
    expect(reader.cards.last.locator("b")).to_have_text("a")
    assert reader.lit(".tv-lesson-card .tv-lesson-panel")[-1] == [0, 2, 5]


def test_a_saved_lesson_answers_within_the_window_of_a_large_tensor(saved):
    reader = saved(traced(lambda x: x.T, LARGE))
    reader.hover(1, 3, 1)
    expect(reader.formula).to_have_text("out[3, 1] = x[1, 3] = 203")


def test_source_and_names_stay_text(saved):
    attack = "</script><img src=x onerror=alert(1)>"
    trace = traced(lambda x: x + len("</script><img src=x onerror=alert(1)>"), A)
    reader = saved(trace, names={"x": (attack, "{b}")})
    expect(reader.page.locator("mark")).to_contain_text(attack)
    expect(reader.page.locator(".tv-lesson-down").first).to_have_text(attack)
    expect(reader.page.locator("img")).to_have_count(0)


def test_a_large_tensor_asks_the_kernel(mount):
    view = mount(tv.Explainer(traced(lambda x: (x + 1)[::-1], LARGE), step=1))
    reader = Reader(view.page)
    reader.hover(1, 0, 1)
    expect(reader.formula).to_have_text("out[0, 1] = (x + 1)[299, 1] = 59802")
    view.page.locator("input").fill("[-1, 150]")
    view.page.keyboard.press("Enter")
    expect(reader.formula).to_have_text("out[299, 150] = (x + 1)[0, 150] = 151")
    expect(reader.cards).to_have_count(3)
    assert reader.lit(".tv-lesson-card .tv-lesson-panel") == [[59950], [150], [150]]
    reader.hover(0, 1, 149)
    expect(reader.formula).to_have_text("(x + 1)[1, 149] = 350 feeds out[298, 149]")


def test_a_long_lesson_fetches_its_later_steps(mount):
    def count(x):
        for _ in range(100):
            x = x + 1

    view = mount(tv.Explainer(traced(count, A)))
    reader = Reader(view.page)
    view.page.locator(".tv-lesson").press("End")
    expect(reader.formula).to_have_text("x[1, 2] = 105 + 1 = 106")
    assert view.requests == ["load"]


def test_predict(saved):
    reader = saved(traced(dense, A, B, BIAS), predict="shape")
    page, verdict = reader.page, reader.page.locator(".tv-lesson [role=status]")
    expect(page.locator(PANELS)).to_have_count(2)
    for guess, words in [("(2, 3)", "Not (2, 3): the shape is (2, 4)."), ("2x4", "Right")]:
        page.locator("input").fill(guess)
        page.keyboard.press("Enter")
        expect(verdict).to_contain_text(words)
        expect(page.locator(".tv-lesson-rule")).to_contain_text("→ (2, 4)")
        page.keyboard.press("ArrowRight")
    reader.press("value")
    expect(page.locator("form")).to_contain_text("What is out[1, 2]?")
    page.locator("input").fill("sixty")
    reader.press("check")
    expect(verdict).to_have_count(0)
    page.locator("input").fill("61")
    reader.press("check")
    expect(verdict).to_have_text("Right: it is 61.")
    expect(reader.formula).to_have_text("out[1, 2] = 31 + 30 = 61")


@pytest.mark.parametrize(("motion", "tiles"), [("no-preference", 6), ("reduce", 0)])
def test_elements_fly_unless_motion_is_reduced(saved, motion, tiles):
    reader = saved(traced(lambda: (A + 1).T), {"reduced_motion": motion})
    reader.page.evaluate("""() => {
        window.flown = 0;
        const animate = Element.prototype.animate;
        Element.prototype.animate = function (...args) {
            flown++;
            return animate.apply(this, args);
        };
    }""")
    reader.press("›")
    expect(reader.position).to_have_text("step 2 of 2")
    assert reader.page.evaluate("flown") == tiles
    expect(reader.page.locator(".tv-lesson-tile")).to_have_count(0)


def test_play_sums_term_by_term_and_stops_at_the_end(saved):
    reader = saved(traced(dense, A[:1], B[:, :1], BIAS[:1]))
    reader.page.clock.install()
    reader.press("▶ play")
    expect(reader.formula).to_contain_text("total so far")
    reader.page.clock.run_for(10_000)
    expect(reader.position).to_have_text("step 2 of 2")
    expect(reader.page.get_by_role("button", name="▶ play")).to_be_visible()


def test_a_shape_error_and_the_save_button(mount):
    view = mount(tv.Explainer(failing(lambda a: a @ a, A)))
    expect(
        view.page.locator(".tv-lesson-stage :is(.tv-lesson-across, .tv-lesson-down) b")
    ).to_have_text(["axis 1", "axis 0"])
    expect(view.page.locator(".tv-lesson-note").first).to_contain_text("a @ a.T")
    with view.page.expect_download() as download:
        Reader(view.page).press("save")
    assert download.value.path().read_text("utf-8") == view.widget.presenter.html()


def test_the_first_picture_comes_alone_and_the_rest_follows_unasked(mount):
    explainer = widget_of(ExplainerPresenter(traced(dense, A, B, BIAS)))
    view = mount(explainer)
    reader = Reader(view.page)
    expect(reader.formula).to_have_text("out[1, 2] = 4·2 + 5·1 + 6·3 = 31")
    explainer.display()
    view.settle()
    reader.press("›")
    reader.hover(2, 0, 0)
    expect(reader.formula).to_have_text("out[0, 0] = 7 + 10 = 17")
    assert not view.requests
