# Compresses a folder's files in parallel, gathers them into one tar file, and removes its
# scratch folder whatever happens.
#
#   dagexec run examples/files/archive.yaml
#   dagexec run examples/files/archive.yaml -p folder=/var/log -p "pattern=*.log"
name: archive
mode: eager

params:
  folder: ..
  pattern: "*.py"
  archive: dist/archive.tar

tasks:
  scratch:
    call: archiving:make_scratch

  find:
    call: archiving:find_files

  compress:
    call: archiving:compress
    for_each: find
    inputs: {scratch: scratch}
    concurrency: 4
    allow_failure: 10%  # A file may be deleted or unreadable by the time its turn comes.

  bundle:
    call: archiving:bundle
    inputs: {parts: compress}

  cleanup:
    call: archiving:remove_scratch
    inputs: {scratch: scratch}
    needs: [bundle]
    when: always
