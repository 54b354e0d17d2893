#!/boot/busybox sh
# The first process of the guest that run.sh boots.
set -eu
trap '/boot/busybox poweroff -f' EXIT

/boot/busybox mkdir -p /dev /proc /sys /tmp
/boot/busybox mount -t proc proc /proc
/boot/busybox --install -s /boot
PATH=/boot
chmod 755 / /root
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd

mkdir /lib
mv /modules /lib
depmod
modprobe -a virtio_pci 9pnet_virtio 9p tcp_diag udp_diag unix_diag
rm -r /lib
number=0
while read -r folder; do
    number=$((number + 1))
    mkdir -p "$folder"
    mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "share$number" "$folder"
done </boot/shares
ln -s usr/bin usr/sbin usr/lib usr/lib64 /

echo 'tester:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
hostname localhost
ip link set lo up
sysctl -w kernel.yama.ptrace_scope=1
uname -srv

set --
while read -r word; do
    set -- "$@" "$word"
done </boot/command
cd /tmp
code=0
/usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups \
    /usr/bin/env -i PATH=/usr/bin HOME=/tmp LANG=C.UTF-8 "$@" </dev/null || code=$?
echo "pytest returned $code"
