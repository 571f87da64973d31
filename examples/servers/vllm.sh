#!/usr/bin/env bash
#     vllm.sh MODEL --tensor-parallel-size 4
# An idle server is left alone, and one that loads or compiles gets up to an hour. A hung one is
# ended with its report, for whatever restarts it. With the Ray executor, see ../ray/start.sh.
exec ncclwatch run --timeout 120s --max-wait 1h -- vllm serve "$@"
