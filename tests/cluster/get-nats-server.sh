#!/usr/bin/env bash
# Puts a nats-server at FOLDER/bin/nats-server: the one that is installed, or else Debian's.
set -euo pipefail
mkdir -p "$1/bin"
cd "$1"

if ! program=$(PATH="$PATH:/usr/sbin" command -v nats-server); then
  # Unpacked, since installing the package needs root and starts a service.
  if ! apt-get download nats-server; then
    echo "expected nats-server on PATH or from apt, found neither; try apt-get update" >&2
    exit 1
  fi
  dpkg --extract nats-server_*.deb .
  program=$PWD/usr/sbin/nats-server
fi
ln --symbolic --force "$program" bin/nats-server
