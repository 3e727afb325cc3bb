package proc

import "golang.org/x/sys/unix"

var nativeCalls = map[uint64]signature{
	unix.SYS_UNLINKAT: sigUnlinkat, unix.SYS_OPENAT: sigOpenat, unix.SYS_OPENAT2: sigOpenat2, unix.SYS_LINKAT: sigLinkat,
	unix.SYS_FCHOWN: sigChown, unix.SYS_FCHOWNAT: sigChown,
	unix.SYS_STATFS: sigStatfs, unix.SYS_FSTAT: sigFstat, unix.SYS_NEWFSTATAT: sigFstatat, unix.SYS_STATX: sigStatx,
	unix.SYS_FACCESSAT: sigAccessat,
	unix.SYS_BIND:      sigBind, unix.SYS_MKDIRAT: sigMkdirat,
	unix.SYS_CHDIR: sigEnter, unix.SYS_CHROOT: sigEnter, unix.SYS_MOUNT: sigEnter, unix.SYS_OPEN_TREE: sigEnter,
}

// compatCalls are those of 32-bit Arm.
var compatCalls = map[uint64]signature{
	10: sigUnlink, 328: sigUnlinkat, 5: sigOpen, 322: sigOpenat, 9: sigLink, 330: sigLinkat,
	16: sigChown, 95: sigChown, 182: sigChown, 198: sigChown, 207: sigChown, 212: sigChown, 325: sigChown,
	99: sigStatfs, 266: sigStatfs, 197: sigFstat, 327: sigFstatat, 397: sigStatx,
	282: sigBind, 39: sigMkdir, 323: sigMkdirat, 12: sigEnter, 33: sigAccess,
}
