name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed (empty for a new one)
      time:
        description: Seconds for each job (empty for the matrix's)
      arch:
        description: Architectures, as a comma list (empty for all)
      runtime:
        description: Runtimes, as a comma list (empty for all)

permissions:
  contents: read

env:
  SECONDS_PER_JOB: ${{ inputs.time }}
  ARCHS: ${{ inputs.arch }}
  RUNTIMES: ${{ inputs.runtime }}
  BASELINE: |
    archdiff-report-nightly/results.json
    archdiff-report-nightly/findings
    archdiff-report-nightly/run-id

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      seed: ${{ steps.plan.outputs.seed }}
      minutes: ${{ steps.plan.outputs.minutes }}
      week: ${{ steps.plan.outputs.week }}
    steps:
      - uses: actions/checkout@v5
      # The first attempt sets its baseline aside. A rerun takes that copy, and so never the night's own report.
      - id: before
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.BASELINE }}
          key: before-${{ github.run_id }}
          restore-keys: ${{ github.run_attempt == '1' && 'baseline-' || '' }}
      - name: Make sure that there is something to set aside
        run: mkdir -p archdiff-report-nightly && echo "$GITHUB_RUN_ID" > archdiff-report-nightly/run-id
      - if: steps.before.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ${{ env.BASELINE }}
          key: before-${{ github.run_id }}
      - id: plan
        name: Read ci/matrix.toml
        shell: bash
        env:
          SEED: ${{ inputs.seed || github.run_id }}
        run: >-
          python3 -m ci.nightly --plan --arch="$ARCHS" --runtime="$RUNTIMES"
          --seed="$SEED" ${SECONDS_PER_JOB:+"--time=$SECONDS_PER_JOB"} | tee -a "$GITHUB_OUTPUT"

  run:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
      # Debian's suite rolls, so the images are built anew each week.
      - id: images
        uses: actions/cache/restore@v4
        with:
          path: |
            ${{ runner.temp }}/archdiff/images
            ${{ runner.temp }}/archdiff/support
          key: images-${{ matrix.group }}-${{ needs.plan.outputs.week }}
      - uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/archdiff/hypothesis
          key: hypothesis-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: hypothesis-${{ matrix.name }}-
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.BASELINE }}
          key: before-${{ github.run_id }}
      - name: Run
        timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes) }}
        env:
          JOB: ${{ matrix.name }}
          SEED: ${{ needs.plan.outputs.seed }}
        run: >-
          tox -e nightly -- --job="$JOB" --seed="$SEED" --arch="$ARCHS" --runtime="$RUNTIMES"
          ${SECONDS_PER_JOB:+"--time=$SECONDS_PER_JOB"}
      # A job that was killed still has its journal.
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: part-${{ matrix.name }}
          path: archdiff-report-nightly/parts
          retention-days: 3
          overwrite: true
      - if: steps.images.outputs.cache-hit != 'true' && !inputs.runtime
        uses: actions/cache/save@v4
        with:
          path: |
            ${{ runner.temp }}/archdiff/images
            ${{ runner.temp }}/archdiff/support
          key: ${{ steps.images.outputs.cache-primary-key }}

  merge:
    needs: [plan, run]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.BASELINE }}
          key: before-${{ github.run_id }}
      - uses: actions/download-artifact@v5
        with:
          pattern: part-*
          merge-multiple: true
          path: archdiff-report-nightly/parts
      - name: Merge, and fail on a new finding or a missing cell
        run: tox -e nightly -- --merge --arch="$ARCHS" --runtime="$RUNTIMES"
      # A narrowed night lacks the other targets' kernels, and a rerun may be older than the last night.
      - if: ${{ !cancelled() && github.run_attempt == '1' && !inputs.arch && !inputs.runtime }}
        uses: actions/cache/save@v4
        with:
          path: ${{ env.BASELINE }}
          key: baseline-${{ github.run_id }}
      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: cat archdiff-report-nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: |
            archdiff-report-nightly
            !archdiff-report-nightly/parts
            !archdiff-report-nightly/new-cases
            !archdiff-report-nightly/night-before
          overwrite: true
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: new-cases
          path: archdiff-report-nightly/new-cases
          if-no-files-found: ignore
          overwrite: true

  publish:
    needs: merge
    if: ${{ !cancelled() && vars.PUBLISH_MAP == 'true' && github.event_name == 'schedule' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: report
          path: site
      - run: cp site/report.html site/index.html
      - uses: actions/upload-pages-artifact@v4
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - uses: actions/deploy-pages@v4
        with:
          artifact_name: pages-${{ github.run_attempt }}

  matrix-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
      - run: tox -e matrix
