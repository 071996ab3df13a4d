PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test test-quick lint tools bench image constraints

# The demo, or your own server: make run ARGS="-H https://mcp.example.com/mcp"
run: $(VENV)/installed
	$(BIN)/locust -f locustfiles/mcp.py --headless $(ARGS)

# Most tests wait on other processes, so four at a time suit even two cores.
test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 4 --dist loadgroup --reruns 1 --only-rerun BusyMachine $(ARGS)

# Every test that starts no process. The plug-in for repeats would double the time.
test-quick: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 --quick -p no:rerunfailures -rfE $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Real servers, nginx, Prometheus, Kubernetes and a browser, for the tests that need them. Debian or Ubuntu, as root.
tools: $(VENV)/installed-dev
	apt-get update -qq
	set -e; for script in .ci/tools/*; do echo "$$script"; PATH="$(abspath $(BIN)):$$PATH" bash "$$script" "$(abspath .tools)"; done

bench: $(VENV)/installed-dev
	bash benchmarks/install-peers "$(abspath .tools)"
	$(BIN)/python -m benchmarks.speed $(ARGS)

image:
	k8s/try-image $(ARGS)

constraints:
	rm -rf $(VENV)-fresh
	$(PYTHON) -m venv $(VENV)-fresh
	$(VENV)-fresh/bin/python -m pip install --quiet -e '.[dev]'
	$(VENV)-fresh/bin/python -m pip freeze --exclude-editable > constraints.txt
	rm -rf $(VENV)-fresh

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or newer is needed. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[dev]'
	@touch $@ $(VENV)/installed
