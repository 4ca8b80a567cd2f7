# Every target installs what it needs. docs/development.md describes them.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS := constraints/labelmill.txt
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --compile

# Without this, Google's client libraries probe for a cloud metadata server.
export NO_GCE_CHECK := true
# uv installs no bytecode, so with this set every command would compile Beam again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo guides test test-slow lint test-peers test-trainers test-trains test-install test-browser test-label-studio bench constraints clean

demo: $(VENV)/.core-installed
	$(BIN)/python -m demo.shapes build/demo/coco
	$(BIN)/labelmill convert build/demo/coco -o build/demo/records --report build/demo/report.html

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-slow: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# test-trainers may run beside this, and the two must not both install Model Garden.
test-peers: $(VENV)/.dev-installed .envs/model-garden/.installed
	$(BIN)/python -m pytest -m peers tests/peers tests/remotes $(ARGS)

test-trainers: .envs/trainers/.installed .envs/model-garden/.installed
	.envs/trainers/bin/python -m pytest tests/learning $(ARGS)

# Writes the real output of their commands into the README and the guides.
guides: .envs/trainers/.installed
	REFRESH_GUIDES=1 .envs/trainers/bin/python -m pytest tests/test_guides.py \
		tests/learning/test_guides.py $(ARGS)

test-trains: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m trains -rP tests/peers $(ARGS)

test-install: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n 2 -m install tests/install $(ARGS)

test-browser: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m browser tests/report $(ARGS)

test-label-studio: $(VENV)/.dev-installed .envs/label-studio/.installed
	$(BIN)/python -m pytest -m label_studio tests/label_studio $(ARGS)

test-stores: $(VENV)/.cloud-installed .envs/minio/.installed .envs/gcs-emulator/.installed \
		.envs/azurite/.installed .envs/lowest/.installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m stores tests/stores $(ARGS)

test-dataflow: .envs/dataflow/.installed
	.envs/dataflow/bin/python -m pytest -m dataflow tests/dataflow $(ARGS)

# Beam's Java servers listen on every interface, so they get a network that has only loopback.
test-flink: .envs/flink/.labelmill .envs/beam-jars/.installed
	unshare --net --map-root-user .envs/flink/bin/python -m pytest -m flink tests/flink $(ARGS)

# Without gcsfs, which slows Beam's import.
bench: $(VENV)/.s3-installed
	$(BIN)/python -m pytest -q -m bench tests/test_benchmarks.py
	$(BIN)/python -m benchmarks $(ARGS)

# Keeps each pin that still fits; ARGS=--upgrade moves them all.
PIN := .envs/uv/bin/uv pip compile --quiet --python-version 3.11 \
	--no-header --no-annotate --no-emit-package labelmill $(ARGS)
constraints: .envs/uv/.installed
	$(PIN) --universal pyproject.toml --all-extras -o $(PINS)
	for wanted in $(filter-out %/object-detection.in %/trainers.in,$(wildcard constraints/*.in)); do \
		$(PIN) --universal $$wanted -o $${wanted%.in}.txt || exit 1; done
	$(PIN) constraints/object-detection.in -o constraints/object-detection.txt
	$(PIN) pyproject.toml constraints/trainers.in -c $(PINS) \
		--excludes constraints/trainers.excludes -o constraints/trainers.txt
	rm -f constraints/lowest.txt
	$(PIN) pyproject.toml --resolution lowest-direct \
		$(addprefix --extra=,tensorflow cvat s3 gcs azure http) -o constraints/lowest.txt

clean:
	rm -rf build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.12 ..."; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.core-installed: pyproject.toml $(PINS) | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) -c $(PINS) -e .
	@touch $@

$(VENV)/.dev-installed: pyproject.toml $(PINS) | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) -c $(PINS) -e '.[tensorflow,dev]'
	@touch $@ $(VENV)/.core-installed

$(VENV)/.s3-installed: $(VENV)/.dev-installed
	$(BIN)/python $(PIP_INSTALL) -c $(PINS) -e '.[s3]'
	@touch $@

$(VENV)/.cloud-installed: $(VENV)/.dev-installed
	$(BIN)/python $(PIP_INSTALL) -c $(PINS) -e '.[s3,gcs,azure]'
	@touch $@

# Another tool in an environment of its own, holding exactly what constraints/NAME.txt lists, and
# what is UNRESOLVED. uv installs these in a fraction of pip's time.
.envs/%/.installed: constraints/%.txt | .envs/uv/.installed
	$(PYTHON) -m venv --clear $(@D)
	.envs/uv/bin/uv pip install --quiet --python $(@D) --no-deps -r $< $(UNRESOLVED)
	@touch $@

# The API's packages ask for versions that it fails with. The first is a third party's packaging.
.envs/object-detection/.installed: UNRESOLVED := \
	tf-models-research-object-detection==2.8.0.post1 tf-models-official==2.15.0
# Ultralytics' verifier runs without PyTorch. It is under the AGPL, so for tests only.
.envs/loaders/.installed: UNRESOLVED := ultralytics==8.4.190
.envs/lowest/.installed: UNRESOLVED := -e .
# These are timed, so no run may pay for compiling.
.envs/model-garden/.installed .envs/datumaro-tf/.installed .envs/yolo-peers/.installed: \
	export UV_COMPILE_BYTECODE := 1

.envs/uv/.installed: constraints/uv.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --no-deps -r $<
	@touch $@

# An earlier release, as a peer. It runs on the packages of .venv, and needs isal besides.
.envs/release/.fbe789e:
	rm -rf $(@D)
	mkdir -p $(@D)
	git archive fbe789e src | tar -x -C $(@D)
	$(BIN)/python $(PIP_INSTALL) --no-deps --target $(@D)/src isal==1.9.1
	$(BIN)/python -m compileall -q $(@D)
	@touch $@

# Flink's runner needs another Beam than .venv has.
.envs/flink/.labelmill: .envs/flink/.installed
	$(@D)/bin/python $(PIP_INSTALL) --no-deps -e .
	@touch $@

# Google's libraries would double the time that Beam takes to import in .venv.
.envs/dataflow/.installed: pyproject.toml $(PINS) | .envs/uv/.installed
	$(PYTHON) -m venv --clear $(@D)
	.envs/uv/bin/uv pip install --quiet --python $(@D) -c $(PINS) -e '.[dataflow]' hypothesis pytest
	@touch $@

# PyTorch comes from conda-forge, which has a build for the CPU alone.
.envs/trainers/.installed: constraints/trainers.yml constraints/trainers.txt | .envs/uv/.installed
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge --file constraints/trainers.yml
	.envs/uv/bin/uv pip install --quiet --python $(@D) --no-deps -r constraints/trainers.txt -e .
	@touch $@

.envs/beam-jars/.installed: tests/flink/pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DincludeScope=runtime \
		-DoutputDirectory=$(abspath $(@D))
	@touch $@

.envs/minio/.installed:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge minio-server=2025.01.20.14.49.07
	@touch $@

.envs/azurite/.installed:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge nodejs=22
	PATH="$(abspath $(@D))/bin:$$PATH" npm install --silent --global --prefix $(abspath $(@D)) \
		azurite@3.37.0
	@touch $@
