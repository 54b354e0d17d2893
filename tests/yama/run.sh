#!/bin/sh
# Runs real_hangs.py as an ordinary user, on Debian's stock kernel with Yama in mode 1.
# Needs Debian on x86-64, and qemu-system-x86. It needs no root, and installs nothing.
#
# Usage: tests/yama/run.sh [PYTEST_ARGUMENT...]
# The kernel is fetched into .venv/yama on the first run, and used again after that.
set -eu

here=$(cd "$(dirname "$0")" && pwd -P)
project=$(cd "$here/../.." && pwd -P)
python=$project/.venv/bin/python
packages=$project/.venv/yama

fail() {
    echo "$0: $1" >&2
    exit 2
}

command -v qemu-system-x86_64 >/dev/null || fail "qemu is missing: install qemu-system-x86"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

if [ ! -e "$packages/complete" ]; then
    image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
    [ -n "$image" ] || fail "apt knows no linux-image-amd64: use Debian, and run apt-get update"
    (cd "$scratch" && apt-get download -qq "$image" busybox-static)
    rm -rf "$packages"
    for package in "$scratch"/*.deb; do
        dpkg-deb --extract "$package" "$packages"
    done
    touch "$packages/complete"
fi
kernel=$(echo "$packages"/boot/vmlinuz-*)
busybox=$(find "$packages" -type f -path '*/bin/busybox')

# The guest cannot save what pytest compiles, and is slow to compile it at every start.
"$python" -m pytest --collect-only -q "$here/real_hangs.py" >"$scratch/tests" ||
    fail "$(cat "$scratch/tests")"

# The guest's root is its own, so an ordinary user can enter every folder above a shared one.
root=$scratch/root
modules=$root/modules/${kernel##*/vmlinuz-}
mkdir -p "$root/boot" "$root/etc" "$modules"
cp "$busybox" "$root/boot/busybox"
cp "$here/init.sh" "$root/init"
cp -a /etc/alternatives /etc/ld.so.cache "$root/etc"
find "$packages" -regextype posix-extended \
    -regex '.*/(virtio[^/]*|9p[^/]*|netfs|fscache|(inet|tcp|udp|unix)_diag)\.ko[^/]*' \
    -exec cp {} "$modules" \;
printf '%s\n' "$python" -m pytest -v -p no:cacheprovider -p no:hypothesispytest --color=no \
    "$here/real_hangs.py" "$@" >"$root/boot/command"
{
    echo /usr
    "$python" -c 'import sys; print(sys.base_prefix)' | sed '\,^/usr\(/\|$\),d'
    echo "$project"
} >"$root/boot/shares"
chmod -R go+rX "$root"
(cd "$root" && find . | "$busybox" cpio -o -H newc -R 0:0) >"$scratch/initrd" 2>/dev/null

boot() {
    seconds=$1
    shift
    timeout --foreground "$seconds" qemu-system-x86_64 -nodefaults -display none -nic none \
        -no-reboot -cpu Nehalem -smp 2 -m 4G -kernel "$kernel" -serial stdio \
        -append 'console=ttyS0 quiet panic=-1 mitigations=off' "$@" </dev/null
}

# Inside another virtual machine, KVM may open and still not run a guest. With no root to mount,
# a kernel that does run panics within a second or two.
if boot 10 -accel kvm 2>&1 | grep -q 'Kernel panic'; then
    set -- -accel kvm
else
    echo "KVM is not usable, so the processor is emulated, which takes many minutes."
    set -- -accel tcg
fi
number=0
while read -r folder; do
    number=$((number + 1))
    options=mount_tag=share$number,security_model=none,readonly=on,multidevs=remap
    set -- "$@" -virtfs "local,path=$folder,$options"
done <"$root/boot/shares"
boot 3600 -initrd "$scratch/initrd" "$@" | tee "$scratch/console"
grep -q '^pytest returned 0' "$scratch/console"
