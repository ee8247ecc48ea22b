# A rolling deploy: a canary, an approval, then six hosts in batches of two. If a host is not healthy,
# no further batch starts, and every host that was touched gets the old version back. The hosts are
# folders under $SITE/hosts, or dist/hosts. docs/how-to/rolling-deploy.md goes through it.
#
#   dagexec run rollout.yaml -p version=2.0
name: rollout

params:
  version: {type: text, description: What to deploy}
  env: {choices: [staging, prod], default: staging}

locks: ["rollout/{params.env}"]

tasks:
  hosts: {run: ./host.sh list > "$DAGEXEC_OUTPUT"}
  live: {run: ./host.sh version canary, value: stdout}

  canary:
    workflow: upgrade.yaml
    args: {host: canary}
    inputs: {fallback: live}

  baked: {run: ./host.sh check canary, needs: canary, delay: 200ms}  # Give a real one 10m.

  sign-off:
    needs: baked
    only_if: params.env == "prod"
    approval: The canary runs {params.version}. Go on?
    timeout: 4h

  roll:
    needs: sign-off
    when: no_failure
    for_each: hosts
    item_as: host
    serial: 2
    timeout: 5m
    workflow: upgrade.yaml
    inputs: {fallback: live}

  roll-back:
    needs: roll
    when: incomplete
    for_each: roll
    item_as: host
    workflow: upgrade.yaml
    inputs: {version: live, fallback: live}

  roll-back-canary:
    needs: [canary, roll]
    when: incomplete
    workflow: upgrade.yaml
    args: {host: canary}
    inputs: {version: live, fallback: live}
