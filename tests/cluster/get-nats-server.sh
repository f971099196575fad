#!/usr/bin/env bash
# Puts a nats-server at FOLDER/bin/nats-server: the system's, else Debian's, else conda-forge's.
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")

# Unpacked, since installing the package needs root and starts a service.
unpack_debian_package() (
  mkdir -p "$folder" && cd "$folder" && apt-get download nats-server &&
    dpkg --extract nats-server_*.deb .
)

if ! program=$(PATH="$PATH:/usr/sbin" command -v nats-server); then
  if unpack_debian_package; then
    program=$folder/usr/sbin/nats-server
  elif micromamba create --quiet --yes --prefix "$folder/conda" --channel conda-forge nats-server; then
    program=$folder/conda/bin/nats-server
  else
    echo "expected nats-server on PATH, or apt-get or micromamba to fetch it; found none" >&2
    exit 1
  fi
fi
mkdir -p "$folder/bin"
ln --symbolic --force "$program" "$folder/bin/nats-server"
