package proc

import "golang.org/x/sys/unix"

var nativeCalls = map[uint64]signature{
	unix.SYS_UNLINK: sigUnlink, unix.SYS_UNLINKAT: sigUnlinkat,
	unix.SYS_OPEN: sigOpen, unix.SYS_OPENAT: sigOpenat, unix.SYS_OPENAT2: sigOpenat2,
	unix.SYS_LINK: sigLink, unix.SYS_LINKAT: sigLinkat,
	unix.SYS_CHOWN: sigChown, unix.SYS_LCHOWN: sigChown, unix.SYS_FCHOWN: sigChown, unix.SYS_FCHOWNAT: sigChown,
	unix.SYS_STATFS: sigStatfs, unix.SYS_FSTAT: sigFstat, unix.SYS_NEWFSTATAT: sigFstatat, unix.SYS_STATX: sigStatx,
	unix.SYS_ACCESS: sigAccess, unix.SYS_FACCESSAT: sigAccessat,
	unix.SYS_BIND: sigBind, unix.SYS_MKDIR: sigMkdir, unix.SYS_MKDIRAT: sigMkdirat,
	unix.SYS_CHDIR: sigEnter, unix.SYS_CHROOT: sigEnter, unix.SYS_MOUNT: sigEnter, unix.SYS_OPEN_TREE: sigEnter,
}

// compatCalls are those of i386.
var compatCalls = map[uint64]signature{
	10: sigUnlink, 301: sigUnlinkat, 5: sigOpen, 295: sigOpenat, 9: sigLink, 303: sigLinkat,
	16: sigChown, 95: sigChown, 182: sigChown, 198: sigChown, 207: sigChown, 212: sigChown, 298: sigChown,
	99: sigStatfs, 268: sigStatfs, 197: sigFstat, 300: sigFstatat, 383: sigStatx,
	361: sigBind, 39: sigMkdir, 296: sigMkdirat, 12: sigEnter, 33: sigAccess,
}
