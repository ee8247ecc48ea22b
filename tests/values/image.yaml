# Builds an image on one machine and tests it on another. They need share no folder.
name: image
params: {megabytes: 8}
tasks:
  version: {run: date +%Y.%m.%d, value: stdout, queue: builders}
  build:
    run: |
      mkdir -p dist/notes
      head -c $((DAGEXEC_PARAM_MEGABYTES * 1024 * 1024)) /dev/urandom > dist/disk.img
      cksum < dist/disk.img > dist/notes/checksum
      echo "$DAGEXEC_INPUT_VERSION" > dist/notes/version
    inputs: {version: version}
    outputs: {image: dist/disk.img, notes: dist/notes/}
    queue: builders
  test:
    run: |
      cksum < "$DAGEXEC_INPUT_IMAGE" | diff - "$DAGEXEC_INPUT_NOTES/checksum"
      echo "$(cat "$DAGEXEC_INPUT_NOTES/version") is whole"
    inputs: {image: build.image, notes: build.notes}
    value: stdout
    queue: testers
