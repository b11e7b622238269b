#!/usr/bin/env bash
# The first process of a test host, in its own namespaces. Only its /tmp, /run, /dev/shm and home (/mnt) are writable.
# Usage: boot.sh NAME FOLDER READ_ONLY_PATH...
set -euo pipefail
name=$1 folder=$2
shift 2
hostname "$name"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/sshd /run/tmp
mount -t tmpfs tmpfs /run/tmp
mount --bind "$folder/home" /mnt

sed -E 's#^(root(:[^:]*){4}):[^:]*:.*#\1:/mnt:/bin/bash#' /etc/passwd > /run/passwd
printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$name" > /run/hosts  # as on Debian, which misleads gloo
: > /run/empty
mount --bind /run/passwd /etc/passwd
mount --bind /run/hosts /etc/hosts
for file in /etc/profile /etc/bash.bashrc /etc/resolv.conf; do
    [ ! -e "$file" ] || mount --bind /run/empty "$file"
done

for path in "$@"; do  # the environment stays visible even if it lies under /tmp
    if [[ $path == /tmp/* ]]; then target=/run$path; else target=$path; fi
    mkdir -p "$target"
    mount --bind "$path" "$target"
    mount -o remount,bind,ro "$target"
done
mount --rbind /run/tmp /tmp
mount -o remount,bind,ro /

/usr/sbin/sshd -D -f /dev/null -h /mnt/.ssh/id_ed25519 -o StrictModes=no -o PasswordAuthentication=no &
touch /mnt/booted
while true; do wait || true; sleep 1; done  # as the first process, it also reaps orphans
