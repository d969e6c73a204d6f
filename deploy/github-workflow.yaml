# Copy this to .github/workflows/etdrift.yaml in the repository that holds your suite.
# Set the repository variable ETDRIFT_SOURCE to where etdrift is installed from: git+<URL>@<commit>.
# To publish the history's site, make GitHub Actions the source of Pages, and set the variable ETDRIFT_SITE_URL to
# their address. Whoever can open them reads your models' names and messages.
name: etdrift

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
  pull_request:

permissions:
  contents: read

env:
  SUITE: suite.yaml
  ETDRIFT_SOURCE: ${{ vars.ETDRIFT_SOURCE }}

jobs:
  # Adds tonight's run to the history that the last one saved.
  nightly:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    concurrency: etdrift-history  # two at once would each save a history that lacks the other
    outputs:
      site: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --torch-backend cpu "etdrift[hub] @ $ETDRIFT_SOURCE"
      - name: Set up the Arm cores, for targets with `cpu`
        run: |
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends g++-aarch64-linux-gnu qemu-user
          etdrift runners install
      - uses: actions/cache/restore@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: etdrift-history-
      - name: Run the suite
        env:
          ETDRIFT_SITE_URL: ${{ vars.ETDRIFT_SITE_URL }}
          ETDRIFT_WEBHOOK: ${{ secrets.ETDRIFT_WEBHOOK }}  # for `notify: {webhook_env: ETDRIFT_WEBHOOK}`
        run: etdrift run "$SUITE" --direct --junit results/junit.xml --markdown results/summary.md
      # Also after a failure, or tomorrow it would be new again.
      - if: always() && hashFiles('.etdrift/format.json') != ''
        uses: actions/cache/save@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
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
      # GitHub drops a cache that goes unused for a week. This copy is the way back.
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: etdrift-nightly
          include-hidden-files: true
          path: |
            results
            .etdrift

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
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    env:
      ETDRIFT_STORE: .etdrift-gate
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --torch-backend cpu "etdrift[hub] @ $ETDRIFT_SOURCE"
      - name: Set up the Arm cores, for targets with `cpu`
        run: |
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends g++-aarch64-linux-gnu qemu-user
          etdrift runners install
      - uses: actions/cache/restore@v4
        with:
          path: .etdrift
          key: etdrift-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: etdrift-history-
          fail-on-cache-miss: true  # run the nightly job once first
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
          path: results
