name: The action

on: workflow_dispatch

jobs:
  cluster:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./
      - run: softrdma cluster --each -- softrdma devices
