"""The reports in a real browser: at a desk, in MLflow's artifact pane, on a phone and in print."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from mlsel_plugin import Candidate, Holdout, NestedCV
from mlsel_plugin.data.text import number
from mlsel_plugin.report.page import render
from tests.support import record_of

pytestmark = pytest.mark.slow

SCREENS = {"desk": (1280, 800), "pane": (720, 600), "phone": (360, 740), "print": (688, 1016)}
LONG = (
    "gradient_boosting_with_all_the_clinical_features_and_%s_and_the_laboratory_values_from_the_first_visit"
)
ARABIC, HEBREW, JAPANESE = (
    "نموذج الجوار (2)",
    "מחיר הדירה (שקלים) 2024",
    "勾配ブースティング決定木による非常に長い名前のモデル",
)
CLASSES = [(f"الفئة {k}", f"{JAPANESE}第{k}番", LONG % k)[k % 3] for k in range(30)]

# Each gives a list of what is wrong, so that a failure names the culprits.
TEXTS = """
const texts = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
const boxes = (node, start = 0, end = node.length) => {
  const range = new Range();
  range.setStart(node, start);
  range.setEnd(node, end);
  return [...range.getClientRects()].filter(box => box.width);
};
while (walker.nextNode()) if (walker.currentNode.data.trim()) texts.push(walker.currentNode);
"""
CHECKS = {
    "text outside its cell, its chart or the screen": """texts.filter(text => {
      const frame = text.parentElement.closest("td, th, figure, main").getBoundingClientRect();
      const right = Math.min(frame.right, innerWidth);
      return boxes(text).some(box => box.left < frame.left - 1 || box.right > right + 1);
    })""",
    "a number broken over lines": r"""texts.filter(text => text.parentElement.closest(".n, .confusion td") &&
      [...text.data.matchAll(/[\d.,]{2,}/g)].some(m => boxes(text, m.index, m.index + m[0].length)[1]))""",
    "right-to-left text that is not isolated": r"""texts.filter(text =>
      /[\u0590-\u06ff]/.test(text.data) && !text.parentElement.closest("bdi"))""",
    "labels of an axis that overlap": """texts.filter((text, k) => text.parentElement.closest("svg") &&
      boxes(text).some(a => boxes(texts[k - 1]).some(b =>
        a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < 4)))""",
    "a name in a narrow column": """texts.filter(text => text.parentElement.closest("td") &&
      new Set(boxes(text).map(box => box.top)).size > 3 && boxes(text).every(box => box.width < 130))""",
    "text too small to read": """texts.filter(text => !text.parentElement.closest(".dense") &&
      boxes(text).some(box => box.height < 11))""",
}


@pytest.fixture(scope="module")
def records():
    random = np.random.default_rng(0)
    X = pd.DataFrame({JAPANESE * 2: random.normal(size=120)})
    y = pd.Series(np.sin(2 * X.iloc[:, 0]) + random.normal(0, 0.3, 120), name=HEBREW)
    criteria = {"criterion": ["squared_error", "absolute_error"], "max_depth": [2, 4]}
    candidates = {
        LONG % "age": Candidate(DecisionTreeRegressor(), criteria, complexity=["criterion"]),
        LONG % "sex": DecisionTreeRegressor(max_depth=3),
        ARABIC: Candidate(KNeighborsRegressor(), {"n_neighbors": [5, 20, 500]}),
        JAPANESE: DecisionTreeRegressor(max_depth=5),
        "wild": Candidate("polynomial", {"degree": [17]}),
        "ridge": Ridge(),
        "lasso": Lasso(0.1),
        "mean": Lasso(9),
    }
    codes, bayes = np.arange(600) % 30, {"bayes": GaussianNB()}
    features, labels = codes[:, None] + random.normal(0, 0.6, (600, 1)), np.array(CLASSES)[codes]
    few = codes < 12
    return {
        "candidates": record_of(
            X, y, name=HEBREW, candidates=candidates, protocol=NestedCV(8, 2), metric="mse"
        ),
        "a blend, explained": record_of(
            X.assign(
                kind=np.array(CLASSES)[np.arange(120) % 10],
                day=random.permutation(pd.date_range("2024", periods=120)),
            ),
            y * 1e6,
            candidates={
                name: Candidate(model, preprocess="auto")
                for name, model in ((ARABIC, Ridge()), (LONG % "age", DecisionTreeRegressor()))
            },
            protocol=NestedCV(3, 2),
            blend=True,
            effects=True,
            learning_curve=True,
        ),
        "many classes": record_of(features, labels, candidates=bayes, protocol=NestedCV(2, 2)),
        "some classes": record_of(features[few], labels[few], candidates=bayes, protocol=Holdout()),
    }


@pytest.fixture(scope="module")
def reports(records):
    return {name: render(record) for name, record in records.items()}


@pytest.fixture
def show(browser, reports):
    """Open a report on a screen. A request, or an error in the console, fails the test."""
    page, problems = browser.new_page(), []
    page.on("request", lambda request: problems.append(request.url))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))

    def opened(report, screen):
        page.set_viewport_size(dict(zip(("width", "height"), SCREENS[screen], strict=True)))
        page.emulate_media(media="print" if screen == "print" else "screen")
        page.set_content(reports[report])
        return page

    yield opened
    page.close()
    assert problems == []


@pytest.mark.parametrize("screen", SCREENS)
def test_all_text_can_be_read(show, reports, screen):
    faults = {}
    for report in reports:
        page = show(report, screen)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen][0], report
        for fault, check in CHECKS.items():
            if culprits := page.evaluate(f"() => {{ {TEXTS} return {check}.map(text => text.data) }}"):
                faults[report, fault] = culprits[:5]
    assert faults == {}


@pytest.mark.parametrize("screen", ["desk", "pane", "phone"])
def test_the_first_screen_has_the_answer_the_contenders_and_the_worries(show, records, screen):
    page, found = show("candidates", screen), records["candidates"].conclusions
    for part, text in (
        (".big", found.selected.candidate),
        (".big", number(found.estimate.value)),
        ("#contenders", "cannot be ruled out"),
        ("#warnings h2", f"{len(found.warnings)} warning"),
    ):
        box = page.locator(part, has_text=text).bounding_box()
        assert box["y"] + box["height"] < SCREENS[screen][1], part


def test_every_pair_is_a_click_away_and_is_printed(show):
    page = show("candidates", "desk")
    pairs = page.locator("#candidates tr", has_text=" minus ").filter(visible=True)
    assert pairs.count() == 7
    page.get_by_text("21 pairs without the selected candidate").click()
    assert len(set(pairs.locator("td:first-child").all_inner_texts())) == 28
    assert show("candidates", "print").inner_text("#candidates").count(" minus ") == 28


def test_a_wild_candidate_leaves_the_others_readable(show):
    rows = show("candidates", "desk").locator("#candidates table").first.locator("tbody tr")
    best, flat = (row.locator("circle").bounding_box() for row in (rows.first, rows.last))
    assert flat["x"] - best["x"] > 100
    assert rows.filter(has_text="degree=17").locator("path").count() >= 1


@pytest.mark.parametrize("screen", ["desk", "phone"])
def test_arabic_mistakes_read_in_order(show, screen):
    page = show("many classes", screen)
    assert set(page.locator(".class").evaluate_all("all => all.map(c => c.firstChild.textContent)")) == set(
        CLASSES
    )
    notes = page.locator(".class small:has(bdi)")
    assert notes.count()
    # The count follows the name on the screen, as it does in the sentence.
    assert notes.evaluate_all(
        """all => all.every(note => {
          const range = new Range();
          range.selectNode(note.lastChild);
          const count = [...range.getClientRects()].at(-1);
          const name = [...note.querySelector("bdi").getClientRects()].at(-1);
          return count.left >= name.right - 1 || count.top > name.top + 8;
        })"""
    )
