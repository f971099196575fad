#!/bin/sh
# Builds FOLDER/venv/bin/python: Debian's aarch64 Python with this project's aarch64 wheels, run by
# qemu as a Raspberry Pi 4's Cortex-A72. Needs root, debootstrap and qemu-user-static.
# Usage: make-root.sh FOLDER. A folder that is up to date is left as it is.
set -eu

mkdir -p "${1:?expected a folder to build in}"
folder=$(realpath "$1")
project=$(realpath "$(dirname "$0")/../..")
python=${PYTHON:-python3}
root=$folder/root
venv=$folder/venv
packages=$venv/lib/python3.11/site-packages
qemu=$(command -v qemu-aarch64-static || command -v qemu-aarch64) || {
    echo "expected qemu-aarch64-static, found nothing: apt install qemu-user-static" >&2
    exit 1
}

if [ ! -e "$root/proc/cpuinfo" ]; then
    debootstrap --arch=arm64 --download-only --variant=minbase \
        --include=python3,libstdc++6 bookworm "$folder/download" >"$folder/debootstrap.log"
    for package in "$folder"/download/var/cache/apt/archives/*.deb; do
        dpkg -x "$package" "$root"
    done
    # qemu looks for every path in the root first, so these would hide the host's.
    (cd "$root" && rm -rf dev etc home root run sys tmp var "$folder/download")
    "$python" -m compileall -qq "$root/usr/lib/python3.11" || true
    # LiteRT chooses its kernels from this file, and crashes on an x86 one.
    mkdir -p "$root/proc"
    for processor in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$processor" Features "fp asimd evtstrm crc32 cpuid" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x0 "CPU part" 0xd08 \
            "CPU revision" 3
        echo
    done >"$root/proc/cpuinfo"
fi

"$python" - "$project/pyproject.toml" >"$folder/wanted.txt" <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
print(*project["dependencies"], *project["optional-dependencies"]["test"], sep="\n")
PYTHON
if ! cmp -s "$folder/wanted.txt" "$folder/installed.txt"; then
    rm -rf "$packages"
    platforms=$(seq -f --platform=manylinux_2_%g_aarch64 17 36)
    # shellcheck disable=SC2086
    "$python" -m pip install -q --target "$packages" --only-binary :all: --python-version 3.11 \
        --platform=manylinux2014_aarch64 $platforms -r "$folder/wanted.txt"
    cp "$folder/wanted.txt" "$folder/installed.txt"
fi

echo "$project" >"$packages/edgesight.pth"
echo "home = $root/usr/bin" >"$venv/pyvenv.cfg"
# With -0, sys.executable is this script, so child processes are emulated too, without binfmt_misc.
mkdir -p "$venv/bin"
cat >"$venv/bin/python" <<WRAPPER
#!/bin/sh
exec "$qemu" -cpu cortex-a72 -L "$root" -0 "$venv/bin/python" "$root/usr/bin/python3.11" "\$@"
WRAPPER
chmod +x "$venv/bin/python"
