#!/usr/bin/env bash
# The first process of a box, which box.py starts in new namespaces:  box.sh NAME FOLDER
set -euo pipefail
name=$1 folder=$2
hostname "$name"

# Our copies of other programs' mounts would keep those busy.
findmnt --list --noheadings --output TARGET | grep -E '^/(tmp|run|var)/' | sort --reverse |
  xargs --no-run-if-empty umount --lazy 2>/dev/null || true

# Mounted again, /sys shows this network's devices, and each hierarchy starts at the box's own cgroup.
hierarchies=$(findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
umount --recursive /sys
mount --types sysfs --read-only sysfs /sys
mount --types tmpfs tmpfs /sys/fs/cgroup
while read -r place type options; do
  mkdir -p "$place"
  mount --types "$type" --options "$options" "$type" "$place"
done <<<"$hierarchies"

# Engines and the kubelet tune the kernel as they start. Only /proc/sys/net is the box's own to tune.
for settings in /proc/sys/*; do
  [[ $settings == */net ]] || mount --rbind --options ro "$settings" "$settings"
done

for place in /run /dev/shm; do mount --types tmpfs tmpfs $place; done
for place in /var/lib /var/log /var/cache /opt; do
  mkdir -p "$folder$place" && mount --bind "$folder$place" $place
done
touch /run/resolv.conf && mount --bind /run/resolv.conf /etc/resolv.conf
mount --make-rshared /

touch "$folder/ready"
exec tini-static -- sleep infinity
