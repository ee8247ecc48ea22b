# Puts a version on one host. However that ends, the host is back in service afterwards.
params:
  host: {type: text}
  version: {type: text}
  fallback: {type: text, description: What the host gets if the version does not work}

# Held from the drain until the host serves again, by upgrades and rollbacks alike.
pools: {out-of-service: 2}
uses: [out-of-service]

defaults:
  timeout: 1m
  env: {HOST: "{params.host}"}

tasks:
  drain: {run: ./host.sh drain "$HOST"}
  install: {run: ./host.sh install "$HOST" "$DAGEXEC_PARAM_VERSION", needs: drain}
  healthy: {run: ./host.sh check "$HOST", needs: install, poll: {every: 100ms, timeout: 2s}}
  serve: {run: ./host.sh serve "$HOST", needs: healthy}
  recover:
    needs: [drain, serve]
    when: incomplete
    run: |
      ./host.sh install "$HOST" "$DAGEXEC_PARAM_FALLBACK"
      ./host.sh serve "$HOST"
