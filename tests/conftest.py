from hypothesis import HealthCheck, Phase, settings

# Seeded, and without deadlines, since a first example may wait for the compiler. Most tests draw a
# seed, which shrinking cannot simplify.
settings.register_profile(
    "streamcp",
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("streamcp")


def pytest_addoption(parser):
    parser.addoption("--checked", choices=("end", "start"), help="guard this side of every node")


def pytest_configure(config):
    if side := config.getoption("--checked"):
        from tests.checked import install

        install(side)
