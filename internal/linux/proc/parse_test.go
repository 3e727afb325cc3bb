package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func statLine(comm string) string {
	return "7 (" + comm + ") Z 3 0 0 0 0 64" + strings.Repeat(" 0", 12) + " 555" + strings.Repeat(" 0", 29) + " 9\n"
}

// A process chooses its own name, and must not be able to choose its other fields with it.
func FuzzStatName(f *testing.F) {
	f.Add("a) R 1 (b\n")
	f.Fuzz(func(t *testing.T, comm string) {
		want := Stat{Comm: comm, Parent: 3, Forked: true, Start: 555, Zombie: true, Status: 9}
		if got, err := parseStat([]byte(statLine(comm))); err != nil || got != want {
			t.Errorf("got %+v (%v)", got, err)
		}
	})
}

// A name may look like a field, and a read may end in the middle of one.
func FuzzStatus(f *testing.F) {
	f.Add("a\nTgid:\t1\nUid:\t0\t0", uint32(77), uint32(1001), 40)
	f.Fuzz(func(t *testing.T, name string, pid, uid uint32, length int) {
		name = strings.ReplaceAll(name, "\n", `\n`) // as the kernel does
		whole := fmt.Sprintf("Name:\t%s\nTgid:\t%d\nPid:\t5\nUid:\t3\t%d\t4\t4\n", name, pid, uid)
		for _, text := range []string{whole, whole[:min(max(length, 0), len(whole))]} {
			gotPID, gotUID, err := parseStatus([]byte(text))
			if (err == nil) != (text == whole) || err == nil && (gotPID != int(pid) || gotUID != uid) {
				t.Errorf("%q: got %d and %d (%v)", text, gotPID, gotUID, err)
			}
		}
	})
}

// What is accepted must be in the text, in the field where proc(5) has it.
func FuzzText(f *testing.F) {
	for _, name := range []string{"stat", "status", "cgroup", "syscall"} {
		text, _ := os.ReadFile("/proc/self/" + name)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if s, err := parseStat(text); err == nil {
			fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
			parent, _ := strconv.Atoi(fields[1])
			start, _ := strconv.ParseUint(fields[19], 10, 64)
			if s.Parent != parent || s.Start != start {
				t.Errorf("stat: %+v", s)
			}
		}
		if c := parseCgroups(string(text)); c.Unified != "" && (c.Unified[0] != '/' || !bytes.Contains(text, []byte("::"+c.Unified))) {
			t.Errorf("cgroup: %+v", c)
		}
		if call, err := parseCall(1, text); err != nil && call != (Call{}) {
			t.Errorf("syscall: %+v with %v", call, err)
		}
	})
}

func TestOwnProcess(t *testing.T) {
	p, err := Open(os.Getpid())
	if err != nil || p.Parent != os.Getppid() || p.Forked || int(p.UID) != os.Geteuid() || Exited(p.FD) {
		t.Errorf("got %+v (%v)", p, err)
	}
}

func TestCgroups(t *testing.T) {
	if got := parseCgroups("3:cpu,memory:/a:b\n1:name=x:/c\n0::/d e\n"); got != (Cgroups{Unified: "/d e", Memory: "/a:b"}) {
		t.Errorf("got %+v", got)
	}
}

func TestCalls(t *testing.T) {
	line := func(number, flags int) []byte {
		return fmt.Appendf(nil, "%d 0xffffff9c 0x1000 %#x 0x0 0x0 0x0 0x7ffc00000000 0x7f0000000000\n", number, flags)
	}
	for _, c := range []struct {
		text []byte
		want Op
	}{
		{line(unix.SYS_UNLINKAT, 0), OpUnlink}, {line(unix.SYS_UNLINKAT, unix.AT_REMOVEDIR), OpOther},
		{line(unix.SYS_OPENAT, unix.O_CREAT), OpOpen}, {line(unix.SYS_STATX, 0), OpOther},
	} {
		if got, err := parseCall(1, c.text); err != nil || got.Op != c.want {
			t.Errorf("%s: got %+v (%v)", c.text, got, err)
		}
	}
}
