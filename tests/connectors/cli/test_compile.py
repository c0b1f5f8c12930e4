def test_the_named_methods_are_compiled(command, monkeypatch):
    asked = []
    monkeypatch.setattr("streamcp.compiling.fill_cache", asked.append)
    assert command("compile", "--method", "ACI, split")[0] == 0
    assert asked == [["aci", "split"]]


def test_an_unknown_method_is_refused(command):
    status, _, err = command("compile", "--method", "best")
    assert status == 2
    assert "unknown method" in err
