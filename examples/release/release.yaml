# Builds, checks, packages and installs the program in src/. Needs only bash and python3, and
# writes only to dist/.
#
#   dagexec run examples/release/release.yaml
#   dagexec run examples/release/release.yaml -p max_line=40    # lint fails, so nothing ships
name: release

params:
  version: 1.0.0
  max_line: 100

defaults:
  timeout: 2m
  env: {PYTHONDONTWRITEBYTECODE: 1}

tasks:
  build:
    run: |
      rm -rf dist/build
      mkdir -p dist/build
      cp src/*.py dist/build/
      echo "$DAGEXEC_PARAM_VERSION" > dist/build/VERSION
      python3 -m compileall dist/build

  test:
    needs: [build]
    env: {PYTHONPATH: dist/build}
    run: python3 -m unittest discover --start-directory checks

  lint:
    needs: [build]
    run: python3 checks/lint.py "$DAGEXEC_PARAM_MAX_LINE" dist/build/*.py

  package:
    needs: [test, lint]
    run: >-
      python3 -m zipapp dist/build --main wordcount:main --compress
      --python "/usr/bin/env python3" --output "dist/wordcount-$DAGEXEC_PARAM_VERSION.pyz"

  deploy:
    needs: [package]
    run: |
      mkdir -p dist/live
      cp "dist/wordcount-$DAGEXEC_PARAM_VERSION.pyz" dist/live/wordcount
      echo "to be or not to be" | python3 dist/live/wordcount

  docs:
    env: {PYTHONPATH: src}
    run: |
      mkdir -p dist/docs
      python3 -m pydoc wordcount > dist/docs/wordcount.txt
