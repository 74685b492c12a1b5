name: cqa-bot
description: Ask the right people about the issues and discussions that nobody has answered.

inputs:
  live:
    description: Set this to true to post comments. Otherwise the job's log only shows them.
    default: "false"
  settings:
    description: More lines of bot.toml. They follow platform, url and account in its [site] table.
    default: ""
  people:
    description: The text of a people file, best kept in a secret.
    default: ""
  token:
    description: A token that may write to issues and discussions.
    default: ${{ github.token }}
  account:
    description: The token's account.
    default: github-actions[bot]

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install cqa
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/cqa-venv"
        pip="$RUNNER_TEMP/cqa-venv/bin/pip"
        "$pip" install --quiet --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
        "$pip" install --quiet "${GITHUB_ACTION_PATH}[bot]"

    - id: prepare
      name: Write the settings
      shell: bash
      env:
        ACCOUNT: ${{ inputs.account }}
        SETTINGS: ${{ inputs.settings }}
        PEOPLE: ${{ inputs.people }}
        GH_TOKEN: ${{ inputs.token }}
      run: |
        mkdir -p "$RUNNER_TEMP/cqa" && cd "$RUNNER_TEMP/cqa"
        printf '[site]\nplatform = "github"\nurl = "%s"\naccount = "%s"\n%s\n' \
          "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$ACCOUNT" "$SETTINGS" > bot.toml
        if [ -n "$PEOPLE" ]; then printf '%s\n' "$PEOPLE" > people.csv; fi
        visibility=$(gh api "repos/$GITHUB_REPOSITORY" --jq .visibility)
        # A cache cannot be changed, so its key moves on every six hours.
        printf 'visibility=%s\nperiod=%s\n' "$visibility" "$(( $(date +%s) / 21600 ))" >> "$GITHUB_OUTPUT"

    # Pull requests can read caches. So only public threads are kept, and never the log or the people file.
    - if: steps.prepare.outputs.visibility == 'public'
      uses: actions/cache@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: |
          ${{ runner.temp }}/cqa/model
          ${{ runner.temp }}/cqa/bot-state/history.sqlite
        key: cqa-bot-${{ steps.prepare.outputs.period }}
        restore-keys: cqa-bot-

    - name: Poll once
      shell: bash
      env:
        CQA_SITE_TOKEN: ${{ inputs.token }}
        LIVE: ${{ inputs.live }}
      run: |
        options=(--once --config "$RUNNER_TEMP/cqa/bot.toml")
        if [ "$LIVE" = true ]; then options+=(--live); fi
        # The output quotes titles, which must not be taken for workflow commands.
        resume=$(openssl rand -hex 16)
        echo "::stop-commands::$resume"
        trap 'echo "::$resume::"' EXIT
        "$RUNNER_TEMP/cqa-venv/bin/cqa-bot" run "${options[@]}"
