"""The page in headless Chromium, on a clock far from the data's."""

import os
import re
import shutil
from contextlib import contextmanager
from functools import cache

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import streamcp
from streamcp_connectors.report import page as page_module
from tests.connectors.report.samples import HOSTILE, hourly, noise

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH"),
    pytest.mark.xdist_group("chromium"),
]


@pytest.fixture(scope="module")
def tabs():
    """A tab for each kind of device. A new one costs five times as much as a report in one that is open."""
    # Playwright turns off background networking and the sandbox itself.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield cache(lambda **device: browser.new_page(timezone_id="America/Denver", **device))
        browser.close()


@pytest.fixture
def opened(tabs, tmp_path_factory):
    """Opens a result's report, and afterwards checks that it neither complained nor asked for anything."""

    @contextmanager
    def open_report(result, width=1280, color_scheme="light", java_script_enabled=True):
        # Under one address, the browser compiles plotly only once.
        path, complaints, requests = tmp_path_factory.getbasetemp() / "report.html", [], []
        result.report(path)
        page = tabs(has_touch=width < 600, java_script_enabled=java_script_enabled)
        page.set_default_timeout(90_000)
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media="screen", color_scheme=color_scheme)
        page.mouse.move(0, 0)
        listeners = {
            "console": lambda message: complaints.append(message.text),
            "pageerror": lambda error: complaints.append(error.stack),
            "request": lambda request: requests.append(request.url),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
        try:
            page.goto(path.as_uri())
            if java_script_enabled:
                wait_until_drawn(page)
            yield page
        finally:
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
            assert complaints == []
        assert requests == [path.as_uri()]

    return open_report


def wait_until_drawn(page):
    page.wait_for_selector("body[data-drawn=yes]")


def misses_drawn(page):
    """The number of markers, and of the misses that they stand for."""
    weights = page.evaluate("document.getElementById('fan').data.at(-1).customdata")
    assert page.locator("#fan .scatterlayer .point").count() == len(weights)
    return len(weights), sum(weights)


def fan_range(page):
    return page.evaluate("document.getElementById('fan').layout.xaxis.range")


def missed(trial, level):
    return trial.rows.filter(~pl.col("actual").is_between(f"lower_{level}", f"upper_{level}"))


def test_the_charts_are_drawn_and_answer_the_controls(opened):
    errors = noise(900)
    errors[300:312] = 9
    frame = hourly(errors).with_columns(issued=pl.col("time").dt.truncate("1d") - pl.duration(hours=14))
    result = streamcp.backtest(frame, ("split", "aci"), (80, 90), timezone="Asia/Tokyo")
    trials = {trial.method: trial for trial in result.trials}
    with opened(result) as page:
        assert page.locator("#rolling .js-line").count() >= 1
        for by, groups in {"hour": 24, "weekday": 7, "lead": 24}.items():
            assert page.locator(f"[data-by={by}] .scatterlayer .point").count() == groups
            assert page.locator(f"[data-by={by}] .barlayer .point").count() == groups
        assert page.locator(".modebar-btn").count() == 0

        page.click("#all")
        expected = missed(trials[page.input_value("#view")], 90)
        assert misses_drawn(page) == (expected.height, expected.height)
        times = page.evaluate("document.getElementById('fan').data.at(-1).x")
        assert times == expected["time"].dt.strftime("%F %T.000").to_list()

        page.select_option("#view", index=1)
        wait_until_drawn(page)
        page.select_option("#level", "80%")
        wait_until_drawn(page)
        assert misses_drawn(page)[1] == missed(trials[page.input_value("#view")], 80).height

        box = page.locator("#fan").bounding_box()
        page.mouse.move(box["x"] + 400, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 600, box["y"] + 110, steps=2)
        page.mouse.up()
        page.locator("#fan-note", has_text="In view: 1").wait_for()
        assert "2024-03-14" < fan_range(page)[0] < fan_range(page)[1] < "2024-03-27"

        page.locator("#stretches button:visible").first.click()
        assert "2024-03-14" < fan_range(page)[0] < "2024-03-16 12" < fan_range(page)[1] < "2024-03-20"
        page.locator("#fan .scatterlayer .point").first.hover(force=True)
        page.locator("#fan .hovertext", has_text="(miss)").wait_for()
        page.check("#relative")
        assert max(page.evaluate("document.getElementById('fan').data.at(-1).y")) == pytest.approx(
            9, abs=0.01
        )

        page.locator("#rolling").hover(position={"x": 900, "y": 100})
        page.locator("#rolling .hovertext").wait_for()
        page.locator("#rolling").click(position={"x": 900, "y": 100})
        assert fan_range(page)[0] > "2024-03-27"


def test_names_stay_text_and_the_page_fits_a_phone(opened):
    names = (*HOSTILE, "x" * 5000)
    frame = pl.concat([hourly(noise(60, seed), name) for seed, name in enumerate(names)])
    frame = frame.with_columns(time=pl.int_range(pl.len()) % 60, **{HOSTILE[1]: pl.col("forecast") + 1})
    with opened(streamcp.backtest(frame, "split", forecasts=("forecast", HOSTILE[1])), width=360) as page:
        chart = page.locator("[data-by=series]")
        ticks = chart.locator(".xtick text").all_text_contents()
        assert {"<b>&amp;%{x}", "</script>…cript>", '<a href="…>a</a>'} <= set(ticks)
        hovered = set()
        for point in chart.locator(".scatterlayer .point").all():
            point.hover(force=True)
            page.wait_for_timeout(60)  # Plotly throttles hovering.
            hovered.update(chart.locator(".hovertext .line").all_text_contents())
        assert set(HOSTILE) <= hovered
        options = page.locator("#lane option").all_text_contents()
        assert all(any(option.startswith(name) for option in options) for name in HOSTILE)
        assert page.locator("a, img").count() == 0
        assert page.evaluate("window.hacked") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_thinned_history_still_shows_all_its_misses(opened):
    result = streamcp.backtest(hourly(noise(300_000)).drop("time"), "split")
    with opened(result) as page:
        assert "Thinned" not in page.text_content("#fan-note")
        page.click("#all")
        markers, misses = misses_drawn(page)
        assert markers < 5000
        assert misses == missed(result.trials[0], 90).height
        assert "Thinned" in page.text_content("#fan-note")


def test_label_sets_are_drawn(opened):
    chance = np.random.default_rng(0).random(200)
    frame = pl.DataFrame({"p_a": chance, "p_b": 1 - chance, "actual": np.where(noise(200) < 0, "a", "b")})
    result = streamcp.backtest(frame, "split")
    with opened(result) as page:
        assert misses_drawn(page)[1] == round(200 * (1 - result.summary["coverage"][0]))


def test_a_history_with_nothing_to_score_shows_its_forecasts(opened):
    frame = hourly(noise(5)).with_columns(actual=pl.lit(None, pl.Float64))
    with opened(streamcp.backtest(frame, "split")) as page:
        assert "5 of 5 forecasts" in page.text_content("#fan-note")
        assert "unbounded" in page.text_content("#fan-note")
        assert not page.is_visible("#rolling")


def day_ahead(errors, series=None):
    return hourly(errors, series).with_columns(
        issued=pl.col("time").dt.truncate("1d") - pl.duration(hours=14)
    )


@pytest.fixture(scope="module")
def panel():
    """Forty series. The first has a bad half day, and levels and methods rank the others differently."""
    frames = [
        day_ahead(noise(480, seed) + 9 * (np.arange(480) // 12 == 25) * (seed == 0), f"meter {seed}")
        for seed in range(40)
    ]
    return streamcp.backtest(pl.concat(frames), ("split", "aci"), (80, 90))


def test_on_a_phone_a_tap_reads_a_point_and_nothing_is_off_screen_unannounced(opened, panel):
    with opened(panel, width=390) as page:
        page.locator("#stretches button:visible").first.tap()
        zoomed = fan_range(page)
        marker = page.locator("#fan .scatterlayer .point").nth(2)
        day, hour = re.search(r"-(\d\d) (\d\d)", page.evaluate("byId('fan').data.at(-1).x[2]")).groups()
        marker.tap(force=True)
        expect(page.locator("#fan .hovertext")).to_contain_text(f"{int(day)} Mar 2024 {hour}:00")
        page.wait_for_timeout(500)
        assert fan_range(page) == zoomed

        for badge in page.locator("#methods .badge").all():
            box = badge.bounding_box()
            assert 0 < box["x"] < box["x"] + box["width"] < 390
        assert page.locator("#methods .cue").is_visible()
        assert set(series_named(page)) == {f"meter {seed}" for seed in range(40)}
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def series_named(page):
    return page.locator("[data-by=series] .ytick text").all_text_contents()


def test_hovering_a_group_shows_only_its_own_name(opened, panel):
    with opened(panel) as page:
        assert len(series_named(page)) == 40
        for by, place, name in (("hour", 23, "23:00"), ("lead", 16, "30 h")):
            page.locator(f"[data-by={by}] .scatterlayer .point").nth(place).hover(force=True)
            tags = page.locator(f"[data-by={by}] .hoverlayer text")
            expect(tags).to_have_count(1)
            expect(tags).to_contain_text(name)


def test_every_chart_can_be_read_by_keyboard(opened, panel):
    with opened(panel) as page:
        page.locator("#stretches button:visible").first.focus()
        page.keyboard.press("Enter")
        expect(page.locator("#fan")).to_be_focused()
        page.keyboard.press("ArrowRight")
        first = next(at for at in page.evaluate("byId('fan').data[0].x") if at >= fan_range(page)[0])
        (trial,) = (one for one in panel.trials if one.method == page.input_value("#view"))
        row = trial.rows.filter(pl.col("time").dt.strftime("%F %T.000") == first, series="meter 0")
        said = re.search(r"actual ([\d.]+)", page.text_content("#fan + .readout"))
        assert float(said[1]) == pytest.approx(row["actual"].item(), abs=0.001)
        for chart in page.locator(".chart:visible").all():
            chart.focus()
            page.keyboard.press("End")
            assert re.search(r"actual \d|% covered", chart.locator("+ .readout").text_content())
            expect(chart.locator(".hovertext")).to_have_count(1)
        name = chart.locator("+ .readout").text_content().split(";")[0]
        page.keyboard.press("Enter")
        assert page.locator("#lane option:checked").text_content().startswith(f"{name} (")


def test_the_series_list_follows_the_view_and_choosing_from_it_keeps_the_zoom(opened, panel):
    with opened(panel) as page:
        orders = set()
        for control, index in (("#level", 0), ("#view", 1), ("#level", 1)):
            page.select_option(control, index=index)
            wait_until_drawn(page)
            names, shares = zip(
                *(text.split(" (") for text in page.locator("#lane option").all_text_contents()), strict=True
            )
            assert list(shares) == sorted(shares)
            orders.add(names)
        assert len(orders) == 3
        chosen = page.locator("#methods tr.chosen .name").first.text_content()
        assert f"The highlighted rows are the recommended method, {chosen}." in page.inner_text("#methods")

        page.locator("#stretches button:visible").first.click()
        zoomed = fan_range(page)
        page.select_option("#lane", index=7)
        assert fan_range(page) == zoomed

        copy = page.locator("[data-copy=deploy]")
        copy.click()
        expect(copy).not_to_have_text("Copy")
        expect(copy).to_have_text("Copy", timeout=30_000)
        page.emulate_media(media="print")
        assert page.locator(".toolbar button:visible, .command button:visible").count() == 0


def test_a_thinned_view_counts_the_datas_own_forecasts_and_misses(opened, monkeypatch):
    monkeypatch.setattr(page_module, "FAN_NUMBERS", 4000)
    result = streamcp.backtest(hourly(noise(5000)).filter(pl.int_range(5000) % 500 != 7), ("split", "aci"))
    with opened(result) as page:
        page.select_option("#view", index=1)
        wait_until_drawn(page)
        (trial,) = (one for one in result.trials if one.method == page.input_value("#view"))
        page.click("#all")
        for _ in range(5):
            page.click("#zoom-in")
            start, end = (pl.lit(text).str.to_datetime(time_zone="UTC") for text in fan_range(page))
            count, misses = (
                rows.filter(pl.col("time").is_between(start, end)).height
                for rows in (trial.rows, missed(trial, 90))
            )
            assert (
                f"In view: {count:,} of 4,990 forecasts, with {misses} misses. Thinned"
                in page.text_content("#fan-note")
            )


def test_the_verdict_agrees_with_its_figures_and_its_advice(opened):
    with opened(streamcp.backtest(hourly([*range(10, 1, -1), 1, 1, 20, 1, 1, 1]), "split")) as page:
        assert page.inner_text("h1") == "The 90% intervals cannot be judged yet."
        assert page.inner_text(".figures dd") == "93.3%"
    with opened(streamcp.backtest(hourly(np.arange(300)), "split")) as page:
        assert "Do not rely on split yet." in page.inner_text("#choice")
        assert "deploy" not in page.text_content("#choice")


@pytest.mark.filterwarnings("ignore::streamcp.errors.FeedWarning")
def test_stale_forecasts_are_shaded_and_counted(opened):
    frame = hourly(noise(400)).with_columns(pl.when(~pl.int_range(400).is_between(200, 350)).then("actual"))
    result = streamcp.backtest(frame, "split")
    stale = result.trials[0].rows.filter(status="stale")["time"]
    with opened(result) as page:
        page.click("#all")
        (shade,) = page.evaluate("byId('fan').layout.shapes")
        assert shade["x0"] < str(stale[0]) < str(stale[-1]) < shade["x1"] < "2024-03-19"
        assert "Shaded forecasts were stale" in page.text_content("#fan-note")
        assert f"Stale {len(stale)} " in " ".join(page.inner_text("#quality").split())


@pytest.fixture(scope="module")
def desk():
    """Quantiles and paths. The 23rd of April is far off."""
    errors = noise(24 * 60 + 2) + 9 * (np.arange(24 * 60 + 2) // 24 == 50)
    return streamcp.backtest(day_ahead(errors), ("auto", "split"), quantiles=(10, 50, 90), paths=True)


def choose_method(page, name):
    page.select_option("#view", name)
    wait_until_drawn(page)


def test_quantiles_and_paths_are_drawn_from_the_backtests_own_rows(opened):
    frame = day_ahead(noise(24 * 60 + 2))
    result = streamcp.backtest(frame, ("auto", "split"), quantiles=(10, 50, 90), paths=True)
    rows = result.trials[0].rows
    with opened(result) as page:
        choose_method(page, "auto")
        bounded = rows.filter(pl.col("quantile_10").is_finite(), pl.col("quantile_90").is_finite())
        below = [(bounded["actual"] <= bounded[f"quantile_{percent}"]).mean() for percent in (10, 50, 90)]
        assert page.evaluate("byId('quantiles').data[0].y") == pytest.approx(below, abs=1e-6)
        assert page.locator("#quantiles .point").count() == 3

        day, traces = rows[-26:-2], page.evaluate("byId('day').data")
        assert [traces[0]["y"], traces[1]["y"]] == [
            day["band_lower_90"].to_list(),
            day["band_upper_90"].to_list(),
        ]
        scenarios = np.array([trace["y"] for trace in traces if trace.get("name") == "scenario"])
        assert scenarios.shape == (20, 24)
        assert np.std(scenarios - day["forecast"].to_numpy()) == pytest.approx(1, abs=0.3)
        assert f"came to {day['actual'].sum():,.2f}" in page.text_content("#day-note")
        table = " ".join(page.inner_text("#path-coverage").split())
        for row in result.summary.iter_rows(named=True):
            shares = r" [A-Z][a-z, ]+ ".join(
                f"{row[f'{name}_coverage']:.1%}" for name in ("band", "total", "peak")
            )
            assert re.search(f"{row['method']} {row['paths']} {shares}", table)


def test_each_method_shows_its_own_worst_days_and_quantiles(opened, desk):
    with opened(desk) as page:
        for trial in desk.trials:
            choose_method(page, trial.method)
            assert page.is_visible("#quantiles") == (trial.method == "auto")
            assert page.inner_text("#quantile-section").count(trial.method) == 1
            page.locator("[data-day]:visible").first.click()
            expect(page.locator("#day")).to_be_focused()
            day = trial.rows[24 * 50 : 24 * 51]
            assert page.evaluate("byId('day').data[1].y") == day["band_upper_90"].to_list()
            assert "scenario" not in page.inner_text("#day-card")
            assert re.match(
                "The band missed 24 of 24 actuals. The total missed", page.inner_text("#day-note")
            )
            page.select_option("#day-choice", index=0)
            expect(page.locator("#day-note")).not_to_contain_text("24 of 24")


OVERRUNS = """() => [...document.querySelectorAll('.chart svg.main-svg, table')].filter((part) => {
    const [own, box] = [part, part.closest('.chart, .card')].map((one) => one.getBoundingClientRect());
    return own.right > box.right + 1 || own.bottom > box.bottom + 1 || own.right > innerWidth;
}).map((part) => part.closest('[id]').id)"""


@pytest.mark.parametrize("width", [390, 1280])
def test_on_paper_charts_are_light_and_stay_inside_their_cards(opened, desk, width):
    with opened(desk, width, color_scheme="dark") as page:
        on_screen = page.evaluate("byId('fan').layout")
        # A browser lays out the paper as soon as the listeners return.
        at_once = page.evaluate(
            "(dispatchEvent(new Event('beforeprint')), byId('day').querySelector('svg').clientWidth)"
        )
        page.set_viewport_size({"width": 703, "height": 1032})  # A4, less the margins.
        page.emulate_media(media="print")
        assert at_once == page.evaluate("byId('day').clientWidth")
        assert page.evaluate(OVERRUNS) == []
        assert page.evaluate("byId('fan').layout.plot_bgcolor") == "#fff"
        stay_with_next = "(parts) => parts.map((part) => getComputedStyle(part).breakAfter)"
        assert set(page.locator("section > h2, section > p").evaluate_all(stay_with_next)) == {"avoid"}
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media="screen")
        page.wait_for_function(f"() => byId('fan').layout.width === {on_screen['width']}")
        assert page.evaluate("byId('fan').layout.plot_bgcolor") == on_screen["plot_bgcolor"]


def test_the_actuals_stand_out_in_either_theme(opened):
    def brightness(colour):
        return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])

    with opened(streamcp.backtest(hourly(noise(100)), "split"), color_scheme="dark") as page:
        for theme, sign in (("dark", 1), ("light", -1)):
            page.emulate_media(color_scheme=theme)
            page.wait_for_function(f"() => (byId('fan').layout.plot_bgcolor === '#fff') === {sign} < 0")
            actuals = page.locator("#fan .js-line").last.evaluate("(line) => getComputedStyle(line).stroke")
            card = page.locator("#fan-section .card").evaluate(
                "(card) => getComputedStyle(card).backgroundColor"
            )
            assert sign * (brightness(actuals) - brightness(card)) > 180


def test_every_table_shows_without_scripts(opened, desk):
    with opened(desk, java_script_enabled=False) as page:
        for section in ("stretches", "methods", "diagnostics"):
            assert page.locator(f"#{section} table:visible").count() == 1
        assert page.locator("#paths table:visible").count() == 2
        assert page.locator(".chart:visible, select:visible").count() == 0


def test_fallbacks_are_shaded_and_counted(opened):
    sent = streamcp.backtest(hourly(noise(100)), "split").intervals
    status = (
        pl.when(pl.int_range(100).is_between(48, 59))
        .then(pl.lit("fallback"))
        .otherwise(pl.col("status").cast(str))
    )
    with opened(streamcp.score(sent.with_columns(status=status))) as page:
        (shade,) = page.evaluate("byId('fan').layout.shapes")
        assert (shade["x0"][:16], shade["x1"][:16]) == ("2024-03-05 23:30", "2024-03-06 11:30")
        assert "In a fallback the plain interval was sent" in page.text_content("#fan-note")
        assert "Fallback 12 " in " ".join(page.inner_text("#quality").split())
