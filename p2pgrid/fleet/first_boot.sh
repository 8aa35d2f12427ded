#!/bin/bash
# Makes a freshly flashed card into the p2pgrid node whose bundle is on its boot partition.
# cloud-init runs it at the first boot. Without that: sudo bash /boot/firmware/vendor-data
set -euo pipefail
umask 077

boot=/boot/firmware
node=$boot/p2pgrid-node.tar.gz
program=$boot/p2pgrid.tar.gz
work=/var/lib/p2pgrid-first-boot
service=p2pgrid-first-boot.service

# A service does the work, and tries until the network is there and NTP has set the clock: pip
# refuses a server's certificate while the date is wrong.
if [ "${1-}" != install ]; then
  [ -e "$node" ] || exit 0
  install -D -m 700 "$0" "$work/script"
  install -m 644 /dev/stdin "/etc/systemd/system/$service" <<UNIT
[Unit]
Description=Install the p2pgrid node from the boot partition
RequiresMountsFor=$boot
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash $work/script install
Restart=on-failure
RestartSec=120

[Install]
WantedBy=multi-user.target
UNIT
  systemctl daemon-reload
  systemctl enable --quiet "$service"
  exec systemctl start --no-block "$service"
fi

# Any computer can read this from the card.
exec > "$boot/p2pgrid-first-boot.log" 2>&1
if [ -e "$node" ]; then
  [ -e "$program" ] || { echo "error: copy p2pgrid.tar.gz, the program, onto this card too"; exit 1; }
  rm -rf "$work/node" "$work/program"
  mkdir "$work/node" "$work/program"
  # With their own dates, files would be from the future on a Pi that has yet to learn the time.
  tar --extract --touch --no-same-owner --file "$node" -C "$work/node"
  tar --extract --touch --no-same-owner --file "$program" -C "$work/program"
  bash "$work/program/scripts/install" --trial 0 "$work/node"
  if grep --quiet '^port = "/dev/\(serial0\|ttyAMA0\)"' "$work/node/node.toml" && type raspi-config; then
    raspi-config nonint do_serial_hw 0
    raspi-config nonint do_serial_cons 1
    needs_reboot=yes
  fi
  # The boot partition has no owners, so every user could read the key there.
  shred --remove "$node"
fi
systemctl disable --quiet "$service"
rm -rf "$work" "/etc/systemd/system/$service"
echo "Done"
sync
[ -z "${needs_reboot-}" ] || systemctl reboot
