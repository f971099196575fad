#!/bin/sh
# Makes an empty environment that is recent enough for Home Assistant.
# Usage: make-venv.sh PYTHON FOLDER. Without that Python, micromamba fetches one.
set -eu

python=${1:?expected a Python}
folder=$(realpath -m "${2:?expected a folder}")

if "$folder/bin/pip" --version >/dev/null 2>&1; then
    exit 0
elif "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then
    "$python" -m venv "$folder"
elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
        python=3.14 pip
else
    echo "Home Assistant needs Python 3.14, and $python is missing or older." \
        "Set HOMEASSISTANT_PYTHON to one, or install micromamba." >&2
    exit 1
fi
