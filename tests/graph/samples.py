EVERY_KEY = """\
name: release
mode: eager
concurrency: 4
max_tasks: 1000
on_failure: fail_fast
timeout: 2h
stall_timeout: 1h30m
params: {env: staging}
locks: ["deploy/{params.env}"]
shared_locks: config
uses: [builds]
pools: {api: 5, builds: 2}
defaults: {timeout: 30m}
x-note: anything
tasks:
  build:
    run: make build
    env: {CC: clang, JOBS: 4}
    cwd: src
    secrets: [API_KEY]
    timeout: null
  days:
    call: etl.jobs:list_days
    args: {table: orders}
    retry: 4
  load:
    call: etl.jobs:load
    needs: [build]
    for_each: days
    concurrency: 5
    allow_failure: 1%
    retry: {attempts: 4, delay: 100ms, backoff: exponential, max_delay: 30s}
    timeout: 300
    grace: 0
    warn_after: 5m
    queue: warehouse
    priority: 5
    locks: ["db/orders/{item}"]
    uses: {api: 2}
    on_worker_lost: fail
    run_as: admin
  report:
    call: etl.jobs:report
    inputs: {counts: load, both: [build, days]}
  cleanup:
    run: [./teardown.sh, --force, 3]
    needs: report
    when: always
    allow_failure: true
"""
