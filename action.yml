name: ncclwatch
description: Runs a command, ends it with a report if its multi-GPU job hangs, and uploads the traces.
inputs:
  run:
    description: The command, for bash.
    required: true
  timeout:
    description: A wait with no progress for this long is a stall.
    default: 120s
  limit:
    description: Report and end the command after this long. Keep it under the job's own time limit.
    default: "off"
  kill:
    description: At a stall, end all of the command's processes, or only the hung world.
    default: all
  redact:
    description: Whether to replace host names, addresses and users' paths in the upload.
    default: "false"
  artifact:
    description: The upload's name. The job, its place in the matrix and the attempt are added.
    default: ncclwatch
runs:
  using: composite
  steps:
    - name: Build ncclwatch, unless it is installed
      shell: bash
      run: |
        command -v ncclwatch && exit
        "$GITHUB_ACTION_PATH/scripts/install-deps" build
        make -s -j"$(nproc)" -C "$GITHUB_ACTION_PATH"
        echo "$GITHUB_ACTION_PATH/build/bin" >>"$GITHUB_PATH"
    - name: Run
      shell: bash
      env:
        NCCLWATCH_COMMAND: ${{ inputs.run }}
        NCCLWATCH_TIMEOUT: ${{ inputs.timeout }}
        NCCLWATCH_LIMIT: ${{ inputs.limit }}
        NCCLWATCH_KILL: ${{ inputs.kill }}
        NCCLWATCH_DIR: ${{ runner.temp }}/${{ inputs.artifact }}-traces
      # With exec, since the runner signals only the step's first process when it is cancelled.
      run: |
        exec ncclwatch run --limit "$NCCLWATCH_LIMIT" --kill "$NCCLWATCH_KILL" \
          -- bash -eo pipefail -c "$NCCLWATCH_COMMAND"
    - name: Collect
      if: always()
      shell: bash
      env:
        NAME: ${{ runner.temp }}/${{ inputs.artifact }}
        REDACT: ${{ inputs.redact }}
      run: |
        options=()
        [[ $REDACT == false ]] || options=(--redact)
        mkdir -p "$NAME"
        ncclwatch collect "${options[@]}" -o "$NAME/traces.tar.gz" "$NAME-traces" || exit 0
        ncclwatch report --format html -o "$NAME/report.html" "$NAME/traces.tar.gz" || true
    - name: Upload
      if: always()
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
        path: ${{ runner.temp }}/${{ inputs.artifact }}
        if-no-files-found: ignore
