"""`streamcp demo`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from streamcp_connectors.cli.messages import say
from streamcp_connectors.cli.summary import print_summary


def water_flow_events() -> Iterator[dict[str, Any]]:
    """River's WaterFlow readings, each with the forecast that a River model made an hour before."""
    from river import datasets, time_series

    model = time_series.HoltWinters(alpha=0.9)
    for seen, (features, flow) in enumerate(datasets.WaterFlow()):
        if seen >= 2:  # The model starts from two readings.
            yield {"time": features["Time"], "forecast": model.forecast(horizon=1)[0], "actual": flow}
        model.learn_one(flow)


def demo(
    report: Annotated[Path, typer.Option(help="Where to write the HTML page.")] = Path("streamcp-demo.html"),
) -> None:
    """Put intervals around a River model's forecasts of real data. It needs no files and no network."""
    from streamcp.backtesting import backtest
    from streamcp_connectors.files.writing import check_destination

    check_destination("--report", report, ())
    events = list(water_flow_events())
    print(
        f"{len(events):,} hourly readings of water flow in an Italian pipeline, in litres a second.\n"
        "The data comes with River, and was donated by Tecnojest s.r.l.\n"
        "River's exponential smoothing forecasts each hour, and streamcp adds the interval.",
        flush=True,
    )
    result = backtest(events, methods=("auto", "aci"), levels=(80, 90, 95), timezone="Europe/Rome")
    result.notes.clear()  # They offer flags of `backtest`.
    print_summary(result)
    result.title = "Water flow in a pipeline, in litres a second"
    result.report(report)
    say(f"wrote {report}; for your own data, run: streamcp backtest FILE --report report.html")
