# Builds the program in src/ on one machine, and tests it on others in four ways. Needs only bash
# and python3. docs/how-to/ci-pipeline.md goes through it.
name: ci
mode: eager
ship: true
params: {branch: dev}
defaults: {timeout: 10m}

tasks:
  version:
    run: cat VERSION
    value: stdout

  lint:
    run: python3 checks/lint.py 100 src/*.py
    cache: {files: [src/*.py, checks/lint.py], params: []}

  build:
    queue: build
    env: {VERSION: "{tasks.version.value}"}
    run: |
      mkdir -p dist
      python3 -m zipapp src --main wordcount:main --output "dist/wordcount-$VERSION.pyz"
    outputs: {app: dist/*.pyz}
    cache: {files: [src/*.py], params: []}

  test:
    queue: test
    for_each: {utf8: [0, 1], locale: [C, C.UTF-8]}
    inputs: {app: build.app}
    env:
      PYTHONUTF8: "{item.utf8}"
      LC_ALL: "{item.locale}"
      LOG: dist/test-{item.utf8}-{item.locale}.log
    run: |
      mkdir -p dist
      PYTHONPATH="$DAGEXEC_INPUT_APP" python3 -m unittest discover -s checks 2>&1 | tee "$LOG"
    outputs:
      log: dist/test-{item.utf8}-{item.locale}.log
    cache: {files: [checks/test_*.py], params: []}

  report:
    when: always
    undoes: []
    inputs: {logs: test.log}
    run: echo "$(cat $DAGEXEC_INPUT_LOGS | grep -c '^OK') combinations passed"
    value: stdout

  publish:
    needs: [lint, test]
    only_if: params.branch == "main"
    inputs: {app: build.app}
    run: echo "publishing $(basename "$DAGEXEC_INPUT_APP")"
