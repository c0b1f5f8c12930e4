import sys
from pathlib import Path

import pytest

from streamcp_connectors.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `streamcp` in an empty folder, where a keyword such as a_csv first writes a.csv."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, content in files.items():
            Path(name.replace("_", ".")).write_text(content, encoding="utf-8")
        monkeypatch.setattr(sys, "argv", ["streamcp", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run
