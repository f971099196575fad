#!/usr/bin/env bash
# Unpacks Debian's Mosquitto into FOLDER, with the libraries that this system lacks. Needs no root.
set -euo pipefail
mkdir -p "$1/packages" "$1/bin"
cd "$1/packages"

apt-get --simulate --reinstall --no-install-recommends install mosquitto mosquitto-clients |
  awk '$1 == "Inst" { print $2 }' | xargs --no-run-if-empty apt-get download --quiet=2
for package in *.deb; do dpkg --extract "$package" .; done
libraries=$(find "$PWD" -name '*.so.*' -printf '%h\n' | sort --unique | paste --serial -d:)
LD_LIBRARY_PATH=$libraries usr/sbin/mosquitto --help | grep version || [ "${PIPESTATUS[1]}" = 0 ]

for program in "$PWD"/usr/*bin/mosquitto*; do
  wrapper=../bin/${program##*/}
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$program" >"$wrapper"
  chmod +x "$wrapper"
done
