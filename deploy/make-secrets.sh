#!/bin/sh
# Gives compose.yaml's Redis a random password, the first time that the fleet starts.
set -eu
cd /secrets
[ ! -s broker ] || exit 0

# Readable by all, since Redis runs under another account. Only the fleet mounts this volume.
umask 022
python -c 'import secrets; print(secrets.token_hex(24))' > password
read -r password < password
echo "requirepass $password" > redis.conf
echo "redis://:$password@redis:6379/0" > broker
