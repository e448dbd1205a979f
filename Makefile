PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test lint bench chaos torch real-gpus clients all-clients real-slurm lowest pythons upgrade rollout wheel

demo: $(VENV)/.product ## Run a real job on a throw-away cluster
	gridden run --local --array 1-8 --shell 'echo "task $$GRIDDEN_INDEX ran on $$GRIDDEN_MACHINE"'

# Compiled first, since the tests start thousands of processes, which may not be allowed to cache that.
test: $(VENV)/.dev
	python -m compileall -q agent algorithms client core dashboard master simulator slurm
	pytest -q -n 5 --dist loadfile

lint: $(VENV)/.dev
	ruff check .
	ruff format --check .
	mypy

bench: $(VENV)/.bench ## All of them, or: make bench ONLY="rate latency"
	python -m benchmarks $(ONLY)

chaos: $(VENV)/.dev ## The long fault runs; needs root
	python -m tests.simulation 0 9999
	python -m tests.faults.chaos 20000 120

torch: $(VENV)/.dev $(VENV)/.torch ## PyTorch and torchrun over two agents; a large download
	pytest -q tests/frameworks/with_torch.py

real-gpus: $(VENV)/.dev ## NVML, the device filter and CUDA on a real card; needs root, and PyTorch with CUDA in .venv
	pytest -q tests/gpus/on_real_cards.py

clients: $(VENV)/.dev build/clients/.clients ## Slurm's scripts, submitit and Snakemake over two agents
	pytest -q -n 4 tests/slurm/against_slurm.py tests/slurm/with_clients.py -k 'script or submitit or snakemake'

all-clients: $(VENV)/.dev build/clients/.all-clients ## Also Hydra, Dask, Parsl, PSI/J, MPICH, Lightning and JAX; needs root
	unshare --net sh -c 'ip link set lo up && pytest -q -n 3 tests/slurm/with_clients.py'

real-slurm: $(VENV)/.dev ## The same scripts on gridden and on Slurm; needs root and what tests/slurm/real.py names
	pytest -q -n 2 tests/slurm/against_slurm.py
	python -m tests.slurm.real pytest -q tests/slurm/against_slurm.py

lowest: ## The main job, and the tests of NVML and the pages, with the lowest versions of the dependencies
	$(PYTHON) -m venv --clear build/lowest
	$(PYTHON) tests/installs/lowest.py > build/lowest/constraints.txt
	grep -E '^(hypothesis|pytest|selenium)' requirements/dev.txt > build/lowest/tools.txt
	build/lowest/bin/pip install --quiet --no-compile --constraint build/lowest/constraints.txt \
		--requirement build/lowest/tools.txt '.[dashboard]'
	build/lowest/bin/python tests/installs/main_job.py
	build/lowest/bin/pytest -q -n 4 tests/gpus/test_outsiders.py tests/dashboard/test_pages.py tests/master/test_metrics.py

pythons: ## The main job on conda-forge's oldest and newest Python that gridden allows; needs micromamba
	for python in 'python=3.11.0' 'python'; do \
		rm -rf build/conda && micromamba create --quiet --yes --prefix build/conda --channel conda-forge $$python pip && \
		build/conda/bin/pip install --quiet . && build/conda/bin/python tests/installs/main_job.py || exit; \
	done

upgrade: $(VENV)/.dev ## Take over a cluster of the first release; needs git's history
	pytest -q tests/upgrade/from_release.py

rollout: $(VENV)/.dev ## The playbooks against real guests; needs root
	tests/rollout/run.sh

wheel: $(VENV)/.product
	pip wheel --quiet --no-deps --wheel-dir dist .

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint requirements/dev.txt --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.torch: $(VENV)/.%: requirements/%.txt $(VENV)/.product
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

build/clients/.clients build/clients/.all-clients: build/clients/.%: requirements/%.txt
	$(PYTHON) -m venv build/clients
	build/clients/bin/pip install --quiet --requirement $<
	touch $@
