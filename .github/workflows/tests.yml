name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    name: ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
        include:
          # The other folders need Linux's tools, signals, modes or mounts.
          - folders: tests/fs tests/platforms
          - system: ubuntu-latest
            folders: tests
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the tools that the Linux tests use
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq strace xfsprogs btrfs-progs acl bindfs fuse3 exfatprogs exfat-fuse
      - run: python -m pip install -e ".[dev]"
      - name: Test
        if: runner.os != 'Linux'
        run: python -m pytest ${{ matrix.folders }}
      - name: Test as root, which mounting an image takes
        if: runner.os == 'Linux'
        run: sudo env "PATH=$PATH" python -m pytest -n auto ${{ matrix.folders }}

  lowest:
    name: The lowest versions of the dependencies
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/lowest

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -e ".[dev]"
      - run: ruff check . && ruff format --check . && lint-imports
      - run: for platform in linux darwin win32; do mypy --platform "$platform"; done
