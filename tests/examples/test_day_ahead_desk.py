import re
import runpy
from pathlib import Path


def test_the_desk_gets_answers_that_agree_with_each_other(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/day_ahead_desk.py"), run_name="__main__")
    printed = capsys.readouterr().out.replace(",", "")
    assert all(86 <= int(share) <= 95 for share in re.search(r"held on (\d+)%.* on (\d+)%", printed).groups())
    hours = re.findall(r"^ +\d+ +\d+ +(\d+) +\d+ +(\d+)%$", printed, re.M)
    assert len(hours) == 24
    lower, upper = map(int, re.search(r"Total at 90%: (\d+) to (\d+)", printed).groups())
    assert lower < sum(int(median) for median, _ in hours) < upper
    assert int(re.search(r"the limit: (\d+)%", printed)[1]) >= max(int(chance) for _, chance in hours) > 0
