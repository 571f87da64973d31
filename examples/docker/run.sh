#!/usr/bin/env bash
# Watches a container without changing its image. ncclwatch must come from the tarball or the wheel,
# which run on any glibc from 2.28.
#     run.sh IMAGE COMMAND...
image=$1
shift
mkdir -p traces
exec docker run --rm --gpus all --ipc=host --volume "$PWD/traces:/traces" \
    --volume "$(dirname "$(ncclwatch --lib)")/..:/opt/ncclwatch:ro" \
    --entrypoint /opt/ncclwatch/bin/ncclwatch "$image" run --dir /traces -- "$@"
