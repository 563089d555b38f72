"""How quickly the explorer answers in Chromium: python -m benchmarks.explorer [SHAPES|STUDY...]

A number makes a study of that many deformed real cells, in movies of 5,000. The server runs in a
process of its own. Times are from the event to the repaint that shows its answer. To time frames
with their images, give a study that has them.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import shapespace as ss
from benchmarks.scale import write_inputs
from benchmarks.timing import describe_machine
from shapespace.explorer.map_data import project_coordinates, sample_displayed_rows
from tests.explorer.helpers import (
    LAPTOP_VIEWPORT,
    convert_map_to_page,
    drag_mouse,
    find_chromium,
    launch_browser,
)

REPEATS = 15
OBSERVER_SCRIPT = """([event, selector]) => {
    window.delay = new Promise((resolve) => {
        let start;
        addEventListener(event, ({timeStamp}) => (start = timeStamp), {capture: true, once: true});
        const observer = new MutationObserver(() => {
            if (!start) return;
            observer.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - start));
        });
        observer.observe(document.querySelector(selector), {childList: true});
    });
}"""


def measure_latency(page, event, selector, action):
    """Return the milliseconds from an event to new content in an element."""
    page.evaluate(OBSERVER_SCRIPT, [event, selector])
    action()
    return page.evaluate("() => window.delay")


def print_latencies(name, delays):
    print(f"  {name:<20}median {np.median(delays):5.0f} ms, slowest {max(delays):5.0f} ms")


def open_map(page, url):
    start = time.perf_counter()

    def print_elapsed(name):
        page.evaluate("() => new Promise(requestAnimationFrame)")
        print(f"  {name:<20}{time.perf_counter() - start:6.2f} s")

    with page.expect_request_finished(lambda request: "map/points" in request.url):
        page.goto(url)
    print_elapsed("address to points")
    page.wait_for_selector(".map-view[aria-busy=false]")
    print_elapsed("address to full map")
    page.wait_for_timeout(1000)


def step_frames(page):
    page.get_by_role("link", name="Correct").click()
    page.wait_for_selector(".correct-view[aria-busy=false]")
    page.keyboard.press("Home")
    page.wait_for_timeout(1000)
    step = partial(page.keyboard.press, "ArrowRight")
    print_latencies(
        "next frame",
        [measure_latency(page, "keydown", ".frame-label", step) for _ in range(REPEATS)],
    )


def time_map_interactions(page, study):
    view, rng = project_coordinates(study, 1, 2), np.random.default_rng(0)
    rows = sample_displayed_rows(study)
    points_on_page = convert_map_to_page(
        page, study, view.points[rng.choice(rows[view.inside[rows]], REPEATS)]
    )
    corner = convert_map_to_page(page, study, view.limits[:, 1])
    ring = 120 * np.exp(1j * np.linspace(0, 6, 12)).view(float).reshape(-1, 2)
    middle = convert_map_to_page(page, study, view.limits.mean(axis=1))

    def time_hover(point):
        page.mouse.move(*np.add(corner, [0, -30]))
        return measure_latency(page, "pointermove", ".tooltip", lambda: page.mouse.move(*point))

    def time_lasso(point):
        outline = (ring + np.add(middle, point) / 2).tolist()
        return measure_latency(page, "pointerup", ".inspector", lambda: drag_mouse(page, outline))

    def time_click(point):
        delay = measure_latency(page, "pointerup", ".inspector", lambda: page.mouse.click(*point))
        page.wait_for_selector(".neighbours[aria-busy=false]")
        return delay

    for name, action in {
        "hover": time_hover,
        "lasso to average": time_lasso,
        "click": time_click,
    }.items():
        print_latencies(name, [action(point) for point in points_on_page])


def run_benchmark(directory):
    study = ss.Study.open(directory)
    print(f"{len(study.coordinates):,} shapes", flush=True)
    command = [sys.executable, "-m", "shapespace", "explore", directory, "--no-browser"]
    with (
        sync_playwright() as playwright,
        launch_browser(playwright, find_chromium(playwright)) as browser,
    ):
        page = browser.new_page(viewport=LAPTOP_VIEWPORT)
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().strip()
                print(f"  {'command to address':<20}{time.perf_counter() - start:6.2f} s")
                open_map(page, url)
                time_map_interactions(page, study)
                step_frames(page)
            finally:
                server.terminate()


if __name__ == "__main__":
    print(describe_machine())
    for argument in sys.argv[1:] or ["40000"]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            if argument.isdecimal():
                write_inputs(Path(temporary_directory), int(argument))
                study_directory = Path(temporary_directory) / "study"
                argument = ss.Study.run(
                    Path(temporary_directory) / "sheet.csv", study_directory, solver="landmarks"
                ).directory
            run_benchmark(argument)
