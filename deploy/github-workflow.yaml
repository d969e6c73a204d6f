# Copy this to .github/workflows/etdrift.yaml in the repository that holds your suite, and fill in `env` below.
# Then begin the history: under Actions, choose this workflow, "Run workflow", and tick "Begin a new history".
#
# Whoever can read the repository can read its caches and artifacts. So only the history's rows and the reports
# leave the runner: names, messages, figures, and a language model's prompts and texts. Programs, which hold your
# weights, and tensors and logs do not.
#
# To publish the history's site, make GitHub Actions the source of Pages, and set the variable ETDRIFT_SITE_URL to
# their address. Whoever can open them reads your models' names and messages.
name: etdrift

on:
  schedule:
    - cron: "17 2 * * *"  # give the suite the same `schedule`, and a night that GitHub skips is reported
  workflow_dispatch:
    inputs:
      new_history:
        description: Begin a new history if none is found. Every baseline then starts with this run.
        type: boolean
        default: false
  pull_request:

permissions:
  contents: read

# These are written here, since a pull request from a fork gets none of the repository's variables.
env:
  SUITE: suite.yaml
  ETDRIFT_SOURCE: git+URL@COMMIT  # where etdrift is installed from

jobs:
  # Adds tonight's run to the history that the last one saved. In a fork, it runs only when asked to.
  nightly:
    if: >-
      github.event_name == 'workflow_dispatch'
      || (github.event_name == 'schedule' && !github.event.repository.fork)
    runs-on: ubuntu-latest
    concurrency: etdrift-history  # two at once would each save a history that lacks the other
    permissions:
      contents: read
      actions: read  # for the backup
    outputs:
      site: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: etdrift-history-
      # GitHub evicts a cache that goes unused for a week, or when the repository's caches are full.
      - id: history
        name: Without a cache, restore the backup or stop
        env:
          GH_TOKEN: ${{ github.token }}
          NEW_HISTORY: ${{ inputs.new_history }}
        run: |
          if [ -f .etdrift/format.json ]; then exit 0; fi
          # Only from this branch of this repository, since a pull request can upload anything under any name.
          gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=etdrift-history" > "$RUNNER_TEMP/backups.json"
          backup=$(jq --slurp --arg branch "$GITHUB_REF_NAME" '
            [.[].artifacts[] | select(.expired | not)
              | select(.workflow_run | .head_branch == $branch and .head_repository_id == .repository_id)]
            | max_by(.created_at).workflow_run.id // empty' "$RUNNER_TEMP/backups.json")
          if [ -n "$backup" ]; then
            gh run download "$backup" --name etdrift-history --dir "$RUNNER_TEMP/backup"
            mkdir -p .etdrift
            tar --extract --file "$RUNNER_TEMP/backup/rows.tar" --directory .etdrift
            echo "::warning::The history's cache was gone, so it was restored from the backup of run $backup."
          elif [ "$NEW_HISTORY" = true ]; then
            echo "::warning::This run begins a new history, so nothing is compared with earlier nights."
          else
            echo "::error::There is no history in the cache or in a backup, so every baseline would restart." \
              "To begin one, run this workflow by hand and tick 'Begin a new history'."
            exit 1
          fi
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --torch-backend cpu "etdrift[hub] @ $ETDRIFT_SOURCE"
      - name: Set up the Arm cores, for targets with `cpu`
        run: |
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends g++-aarch64-linux-gnu qemu-user
          etdrift runners install
      - name: Run the suite
        env:
          ETDRIFT_SITE_URL: ${{ vars.ETDRIFT_SITE_URL }}
          ETDRIFT_WEBHOOK: ${{ secrets.ETDRIFT_WEBHOOK }}  # for `notify: {webhook_env: ETDRIFT_WEBHOOK}`
        run: etdrift run "$SUITE" --direct --junit results/junit.xml --markdown results/summary.md
      # Also after a failure, or tomorrow it would be new again.
      - id: rows
        name: Keep only the rows of the history
        if: always() && steps.history.outcome == 'success' && hashFiles('.etdrift/format.json') != ''
        run: |
          find .etdrift -mindepth 1 -maxdepth 1 ! -name format.json ! -name tables ! -name merges ! -name damaged \
            ! -name plans ! -name running ! -name notifications -exec rm -rf {} +
          tar --create --file "$RUNNER_TEMP/rows.tar" --directory .etdrift .
      - if: always() && steps.rows.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always() && steps.rows.outcome == 'success'
        uses: actions/upload-artifact@v4
        with:
          name: etdrift-history
          path: ${{ runner.temp }}/rows.tar
          overwrite: true
      - name: Write the summary and the report
        if: always() && hashFiles('results/summary.md') != ''
        run: |
          cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
          etdrift report --output results/report.html --site site
      - id: site
        if: always() && vars.ETDRIFT_SITE_URL != '' && hashFiles('site/index.html') != ''
        uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: etdrift-nightly
          path: |
            results/junit.xml
            results/summary.md
            results/report.html

  # Also after a failure, which is when people look.
  publish:
    needs: nightly
    if: always() && needs.nightly.outputs.site == 'success'
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v4

  # Fails a pull request on what the nightly history does not have already, and leaves that history alone.
  # It needs no variable and no secret, so it works for a fork's.
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    env:
      ETDRIFT_STORE: .etdrift-gate
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: etdrift-history-
          fail-on-cache-miss: true  # the nightly job makes the cache, or brings it back
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --torch-backend cpu "etdrift[hub] @ $ETDRIFT_SOURCE"
      - name: Set up the Arm cores, for targets with `cpu`
        run: |
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends g++-aarch64-linux-gnu qemu-user
          etdrift runners install
      - name: Run the suite against the nightly history
        run: >-
          etdrift run "$SUITE" --direct --against .etdrift --changed --fail-on new
          --junit results/junit.xml --markdown results/summary.md
      - name: Write the summary and the report
        if: always() && hashFiles('results/summary.md') != ''
        run: |
          cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
          etdrift report --output results/report.html
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: etdrift-gate
          path: |
            results/junit.xml
            results/summary.md
            results/report.html
