#!/usr/bin/env bash
#     sglang.sh --model-path MODEL --tp 4
# SGLang's own watchdog is put off, or it could end the server before there is a report.
exec ncclwatch run --timeout 120s --max-wait 1h -- \
    python3 -m sglang.launch_server --watchdog-timeout 3600 "$@"
