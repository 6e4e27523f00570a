name: shardflow drift check
description: Fail if a dataset differs from its manifest, and show the diff in the job's summary

inputs:
  manifest:
    description: The manifest's path or URL
    required: true
  paths:
    description: The inputs for `shardflow index`, one a line; by default, the manifest's own
    default: ""
  options:
    description: Its other arguments, one a line, such as --exclude=*.md
    default: ""
  extras:
    description: Extras to install, such as s3,hf
    default: ""
  wheel:
    description: The path of a wheel of shardflow to install; by default, the action compiles one
    default: ""

runs:
  using: composite
  steps:
    - name: Install shardflow
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        WHEEL: ${{ inputs.wheel }}
      run: |
        if [ ! -x "$RUNNER_TEMP/shardflow/bin/shardflow" ] || [ -n "$EXTRAS" ]; then
          python3 -m venv "$RUNNER_TEMP/shardflow"
          "$RUNNER_TEMP/shardflow/bin/pip" install --quiet "${WHEEL:-$GITHUB_ACTION_PATH}${EXTRAS:+[$EXTRAS]}"
        fi

    - name: Compare the data with the manifest
      shell: bash
      env:
        MANIFEST: ${{ inputs.manifest }}
        PATHS: ${{ inputs.paths }}
        OPTIONS: ${{ inputs.options }}
      run: |
        arguments=()
        while IFS= read -r line; do
          if [ -n "$line" ]; then arguments+=("$line"); fi
        done <<< "$OPTIONS"$'\n--\n'"$PATHS"

        # No file's name may pass for a workflow command.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
        echo "::stop-commands::$token"
        diff=$RUNNER_TEMP/shardflow-diff.md status=0
        "$RUNNER_TEMP/shardflow/bin/shardflow" index --check "$MANIFEST" --format markdown \
          "${arguments[@]}" > "$diff" 2> "$diff.errors" || status=$?
        cat "$diff.errors" "$diff"
        echo "::$token::"

        # GitHub drops a summary of over 1 MiB. The last line goes too, as it may be cut short.
        if [ "$(wc -c < "$diff")" -gt 1000000 ]; then
          head -c 1000000 "$diff" | sed '$d'
          printf '\nThe log has the rest.\n'
        else
          cat "$diff"
        fi >> "$GITHUB_STEP_SUMMARY"
        # Indented, the messages are a code block that no name can end.
        if [ "$status" != 0 ] && [ -s "$diff.errors" ]; then
          printf '\n## Messages\n\n'
          tail -n 20 "$diff.errors" | cut -c -1000 | sed 's/^/    /'
        fi >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
