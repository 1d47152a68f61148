PYTHON ?= python3
BIN := .venv/bin
PACKAGES := orchestrator backends env_builder schemas

# The tests start the command hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench pins

# These specs are our own, so where no sandbox works they run without one, after a warning.
demo: .venv/with-nothing
	$(BIN)/nyx-orch apply --min-isolation none specs/path-traversal specs/two-services
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt pytest
	rm -rf build/demo && $(BIN)/python specs/existing-tests/make_history.py build/demo
	. $(BIN)/activate && cd build/demo && nyx-orch prove --min-isolation none HEAD

test: .venv/with-test,cluster,browser
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/with-test,cluster,browser,lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/types $(BIN)/lint-imports

bench: .venv/with-test,cluster,browser
	$(BIN)/python -m benchmarks $(ARGS)

# Rewrite constraints.txt with the newest versions of everything.
pins: | build/types/nyx_orch
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[test,cluster,browser,lint]'
	build/pins/bin/pip freeze --exclude nyx-orch > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The name of the stamp lists the extras to install.
.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip build/types/nyx_orch
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.$(patsubst %,[%],$(filter-out nothing,$*))'
	@touch $@

# Static tools do not follow the package-dir mapping of pyproject.toml.
build/types/nyx_orch:
	mkdir -p $@
	touch $@/__init__.py
	for package in $(PACKAGES); do ln -s ../../../$$package $@/$$package; done
