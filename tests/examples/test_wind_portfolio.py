import re
import runpy
from pathlib import Path


def test_the_portfolio_follows_its_outage_and_its_retraction_and_moves_together(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/wind_portfolio.py"), run_name="__main__")
    printed = capsys.readouterr().out.replace(",", "")
    before, during = map(int, re.search(r"(\d+) MW wide .* and (\d+) MW", printed).groups())
    assert during < 0.4 * before
    taught, mended, joint, apart = (
        int(high) - int(low) for low, high in re.findall(r"(\d+) to (\d+)", printed)
    )
    assert mended < taught
    assert joint > 1.1 * apart
