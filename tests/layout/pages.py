"""Read MLflow's pages as a user does."""

import json

from playwright.sync_api import expect

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
# MLflow's UI asks for these on any server, and copes with the refusal.
MLFLOWS_OWN = ("users/current", "presigned-download-url", "presigned=true", "ResizeObserver")
# The chart is a canvas, so its lines are counted as they are drawn.
COUNT_LINES = """
const context = CanvasRenderingContext2D.prototype, {stroke, clearRect} = context;
context.stroke = function (...rest) {
  this.canvas.dataset.lines = Number(this.canvas.dataset.lines || 0) + 1;
  return stroke.apply(this, rest);
};
context.clearRect = function (...rest) {
  this.canvas.dataset.lines = 0;
  return clearRect.apply(this, rest);
};
"""
EDGES_OF_TEXT = """(element, text) => {
  const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
  while (nodes.nextNode()) {
    const start = nodes.currentNode.data.indexOf(text);
    if (start < 0) continue;
    range.setStart(nodes.currentNode, start);
    range.setEnd(nodes.currentNode, start + text.length);
    return [range.getBoundingClientRect().left, range.getBoundingClientRect().right];
  }
}"""

expect.set_options(timeout=60_000)


class Visitor:
    """A fresh browser profile. `errors` gathers what its console says."""

    def __init__(self, browser, url, login=None, viewport=LAPTOP):
        self.context = browser.new_context(
            base_url=f"{url}/",
            viewport=viewport,
            is_mobile=viewport == PHONE,
            http_credentials=login and {"username": login[0], "password": login[1], "send": "always"},
        )
        self.context.set_default_timeout(60_000)
        self.context.add_init_script(COUNT_LINES)
        self.page, self.errors = self.context.new_page(), []
        self.page.on(
            "console", lambda line: line.type == "error" and self._note(f"{line.text} {line.location}")
        )
        self.page.on("pageerror", lambda error: self._note(str(error)))
        self.description = self.page.get_by_test_id("note-editor-preview-content")

    def open(self, target):
        """Load a page anew, as MLflow's links do in their new tab."""
        self.page.goto("about:blank")
        self.page.goto(target)

    def close_assistant(self):
        """On a local address, MLflow opens this panel at the first visit."""
        self.page.get_by_role("button", name="Close", exact=True).click()

    def show_more(self):
        self.page.get_by_test_id("show-comment-toggle").click()

    def target(self, text, position=0):
        return self.description.get_by_role("link", name=text, exact=True).nth(position).get_attribute("href")

    def compare(self, experiment, *run_ids):
        query = f"runs={json.dumps(run_ids)}&experiments={json.dumps([experiment])}"
        self.open(f"#/compare-runs?{query}&workflowType=machine_learning")

    def expect_runs(self, names, *texts):
        """The run table has these runs and no others, and shows these texts without scrolling."""
        expect(self.page.get_by_text(f"{len(names)} matching run")).to_be_visible()
        self.expect_rows(names)
        self.expect_cells(*texts)

    def expect_rows(self, names):
        cells = self.page.locator(".ag-pinned-left-cols-container a[href*='/runs/']")
        expect(cells).to_have_count(len(names))
        assert sorted(cells.all_inner_texts()) == sorted(names)

    def expect_cells(self, *texts):
        for text in texts:
            cell = self.page.locator(".ag-center-cols-container .ag-cell", has_text=text)
            expect(cell.first).to_be_in_viewport()

    def expect_chart(self, lines, *texts):
        chart = self.page.locator(".parcoords")
        expect(chart.locator("canvas.foreground")).to_have_attribute("data-lines", str(lines))
        for text in texts:
            expect(chart).to_contain_text(text)

    def _note(self, error):
        if not any(word in error for word in MLFLOWS_OWN):
            self.errors.append(error)


def edges(locator, text):
    """Where a text begins and ends on the screen, from the left."""
    return locator.evaluate(EDGES_OF_TEXT, text)
