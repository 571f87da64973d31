# A workflow, for a repository that has ncclwatch as a submodule in third_party/.
name: GPU tests
on: push
jobs:
  test:
    runs-on: self-hosted
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./third_party/ncclwatch
        with:
          run: pytest tests/distributed
          timeout: 60s
          limit: 55m
          kill: world
