PYTHON ?= python3
BIN := .venv/bin
# It wrote the models in 0.1.0's pickles, and later Rivers cannot read them all.
OLDEST_RIVER := .venv/river-0.27.0

.PHONY: demo compiled test checked checked-end checked-start faults lint

demo: .venv/.core
	$(BIN)/streamcp demo

# Ahead of the tests, or each of their processes would compile the same code.
compiled: .venv/.dev
	$(BIN)/streamcp compile --method auto,aci,dtaci,pid,weighted,normalized,cqr,retrieval,rarecp

test: compiled $(OLDEST_RIVER)
	$(BIN)/pytest -n 2 --dist loadgroup
	PYTHONPATH="$(CURDIR)/$(OLDEST_RIVER)" $(BIN)/pytest -n 2 -m "" tests/connectors/river

# Again with every node guarded: see tests/checked.py.
CHECKED := tests/methods/test_wild_feeds.py tests/state/test_damaged_words.py
checked: checked-end checked-start
checked-end: .venv/.dev
	$(BIN)/pytest --checked end $(CHECKED) tests/ledger/test_against_reference.py -k "not resuming"
checked-start: .venv/.dev
	$(BIN)/pytest --checked start $(CHECKED)

# Two runs, so that the single broker has stopped before the cluster starts.
faults: .venv/.dev
	$(BIN)/pytest -m faults tests/connectors/kafka --ignore tests/connectors/kafka/test_cluster.py
	$(BIN)/pytest -m faults tests/connectors/kafka/test_cluster.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(OLDEST_RIVER): | .venv/.dev
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ $(subst -,==,$(@F))

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ .venv/.core
