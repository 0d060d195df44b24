name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.15"] # The oldest and newest that pyproject.toml admits.
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Require g++, without which the tests of the CUDA source would skip
        if: runner.os == 'Linux'
        run: g++ --version
      - name: Install PoCL, without which the tests of OpenCL would skip
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd
      - run: python -m pip install -e ".[test]"
      - name: Install PyTorch where its default build brings no CUDA
        if: runner.os != 'Linux' && matrix.python == '3.11'
        run: python -m pip install torch
      - run: python -m pytest -n auto

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -e ".[test,lint,docs]"
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: sphinx-build -q -W -c docs . build/site
