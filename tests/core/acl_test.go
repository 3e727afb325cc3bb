package core_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// aclFor returns an ACL that gives one user rights of their own.
func aclFor(uid, rights, others uint32) []byte {
	const owner, user, group, mask, other = 0x1, 0x2, 0x4, 0x10, 0x20
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint32{{owner, 7, 0}, {user, rights, uid}, {group, others, 0}, {mask, 7, 0}, {other, others, 0}} {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	return acl
}

func TestACLsAreEnforcedAndInherited(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Must(os.WriteFile(Path("older"), nil, 0o644))
		e.Must(unix.Setxattr(Path("older"), accessACL, aclFor(Bob, 0, 4), 0))
		e.Mount()
		alice, bob := e.ActorOf(Alice), e.ActorOf(Bob)
		alice.Do("open", Path("older"), unix.O_RDONLY)
		bob.Fails(unix.EACCES, "open", Path("older"), unix.O_RDONLY)

		e.Must(os.Mkdir(Path("dir"), 0o755))
		e.Must(unix.Setxattr(Path("dir"), defaultACL, aclFor(Bob, 6, 0), 0))
		e.Sh("umask 077; echo data >/dev/shm/dir/file; echo data >/dev/shm/masked")
		e.KillWorker()
		bob.Do("open", Path("dir/file"), unix.O_RDWR)
		alice.Fails(unix.EACCES, "open", Path("dir/file"), unix.O_RDONLY)
		e.Equal("modes", e.Sh("stat -c %a /dev/shm/dir/file /dev/shm/masked"), "660\n600\n")
		e.Must(unix.Removexattr(Path("dir/file"), accessACL))
		bob.Fails(unix.EACCES, "open", Path("dir/file"), unix.O_RDONLY)
	})
}

func TestACLsCostAnOwnerNoRoundTrip(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		var costs [2]map[string]int
		for i, a := range []*Actor{e.Actor(), e.ActorOf(Alice)} {
			costs[i] = requests(e, func(n int) {
				name := fmt.Sprintf("life%d.%d", i, n)
				a.Do("munmap", a.Make(name, 4096), 4096)
				a.Do("shm_unlink", name)
			})
		}
		// Older kernels ask for the directory's mode again after each change to it, and then for its ACL.
		if costs[0]["GETATTR"] >= 2 {
			costs[0]["GETXATTR"] += 2
		}
		e.Equal("a plain user's requests", costs[1], costs[0])
	})
}

func TestNoACLWidensNoOlderFile(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(os.WriteFile(Path("older"), nil, 0o644))
		e.Must(unix.Setxattr(Path("older"), accessACL, aclFor(Bob, 0, 4), 0))
		e.Mount("noacl")
		e.ActorOf(Bob).Fails(unix.EACCES, "open", Path("older"), unix.O_RDONLY)
		e.Equal("setting one", unix.Setxattr(Path("older"), accessACL, aclFor(Bob, 4, 4), 0), unix.EOPNOTSUPP)
	})
}
