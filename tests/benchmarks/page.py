"""CPU time to write a record's page, and to open it in Chromium: python tests/benchmarks/page.py

Needs the `browser` extra. The browser's figures are those of the page's main thread.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
sys.path.append(str(Path(__file__).parents[1] / "views"))

from view_samples import chromium, long_record, page_of, user, write_record

RECORDS = {
    "5,000 entries": lambda folder: long_record(folder, 5000),
    "50,000 entries": lambda folder: long_record(folder, 50_000),
    "a message of 2 MB": lambda folder: write_record(folder, [user("one line\n" * 222_222)]),
    "a message of 20 MB": lambda folder: write_record(folder, [user("one line\n" * 2_222_222)]),
}


def main_thread_time(page, action):
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent():
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}[
            "ThreadTime"
        ]

    before = spent()
    action()
    return spent() - before


def measure(browser, record):
    start = time.process_time()
    path = page_of(record.parent, "show", record)
    written = time.process_time() - start
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(record.parent.as_uri())  # the same origin, so that one process is timed throughout
        opened = main_thread_time(page, lambda: page.goto(path.as_uri(), timeout=0))
        unfold = "(last = [...document.querySelectorAll('#record details')].pop()).open = true; last.scrollIntoView()"
        unfolded = main_thread_time(page, lambda: page.evaluate(unfold))
    return f"{path.stat().st_size / 1e6:.1f} | {written:.2f} | {opened:.2f} | {unfolded:.2f}"


if __name__ == "__main__":
    print("| Record | Page, MB | Write, s | Open, s | Unfold the last text, s |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        page_of(Path(scratch), "show", long_record(Path(scratch), 50))  # imports, and compiles the templates
        for name, make in RECORDS.items():
            print(f"| {name} | {measure(browser, make(Path(scratch)))} |", flush=True)
