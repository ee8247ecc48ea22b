#!/usr/bin/env bash
# Stands in for ssh and a load balancer. Each action may be repeated, as after a lost worker.
set -eu
action=$1 name=${2:-}
site=${SITE:-dist}
host=$site/hosts/$name

if [[ ! -d $site/hosts/web-6 ]]; then
  mkdir -p "$site"/hosts/{canary,web-{1..6}}
fi
version=1.0
if [[ -s $host/version ]]; then
  version=$(< "$host/version")
fi

case $action in
  list)
    printf -v names '"%s",' web-{1..6}
    echo "[${names%,}]"
    ;;
  version)
    echo "$version"
    ;;
  drain | serve)
    echo "$action $name" >> "$site/balancer.log"
    ;;
  install)
    echo "$3" > "$host/version"
    : > "$host/starting"
    ;;
  check)
    if [[ -e $host/starting ]]; then
      rm "$host/starting"
      echo "$name is still starting"
      exit 1
    elif [[ -e $host/broken && $version == "$(< "$host/broken")" ]]; then
      echo "$name cannot run $version"
      exit 1
    fi
    ;;
esac
