# Deployments for a process work pool, for a team that has a Prefect server and workers already.
# Set the paths below, install etdrift where the worker runs, and then:
#
#   prefect work-pool create etdrift --type process
#   prefect deploy --all --prefect-file deploy/prefect.yaml
#   prefect worker start --pool etdrift --limit 1     # one run at a time
name: etdrift
pull: []  # the flows come from the installed package

definitions:
  work_pool: &pool
    name: etdrift
    job_variables:
      env:
        # Each suite's name, and its path on the worker or the name of a built-in one.
        ETDRIFT_SUITES: '{"nightly": "nightly"}'
        ETDRIFT_STORE: /var/lib/etdrift/store

deployments:
  - name: nightly-scheduled
    entrypoint: etdrift.flows.served.regression
    parameters: {suite: nightly}
    schedules:
      - {cron: "0 2 * * *", timezone: UTC, slug: suite}
    work_pool: *pool
  - name: nightly-on-demand
    entrypoint: etdrift.flows.served.regression
    parameters: {suite: nightly}
    work_pool: *pool
  - name: nightly-backfill
    entrypoint: etdrift.flows.served.backfill
    parameters: {suite: nightly}
    work_pool: *pool
  - name: nightly-bisect
    entrypoint: etdrift.flows.served.bisect
    parameters: {suite: nightly}
    work_pool: *pool
  - name: nightly-hunt
    entrypoint: etdrift.flows.served.hunt
    parameters: {suite: nightly}
    work_pool: *pool
