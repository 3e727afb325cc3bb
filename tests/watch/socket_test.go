package watch_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// What a request may ask for, but for a stop and a yield, which root is meant to get.
var (
	attrs = []string{
		control.AttrVersion, control.AttrStatus, control.AttrListPage, control.AttrPin, control.AttrPinWhile,
		control.AttrPinSegment, control.AttrPinNamedSegment, control.AttrRelease, control.AttrOptions, control.AttrSweep,
		control.AttrEvents + "0", control.AttrEvents + "18446744073709551615", control.AttrEvents + "-1",
		control.AttrSummary + "18446744073709551615", control.AttrSegments + "18446744073709551615", control.AttrShim + "1", "",
	}
	oddValues = []string{
		"", "1", "0", "null", "{}", "1 2147483647", "1 -1", `keep="`, "grace=-1s", "size=1g", "holders=cgroup",
		`{"process":-1}`, `{"process":2147483648}`, `{"process":0,"owner":0}`, `{"segment":-1,"namespace":18446744073709551615}`,
		`{"Dir":18446744073709551615}`, `{"Filesystem":18446744073709551615,"Offset":18446744073709551615}`,
	}
	oddInodes = []control.Inode{{}, {Number: 2}, {Number: 1 << 32}, {Generation: math.MaxUint32, Number: math.MaxUint64}}
	garbage   = []string{
		"\x00", "{", "null", "[]", `{"Inode":{"Number":-1}}`, `{"Filesystem":1e99}`, `{"Attr":7}`, "{}{}",
		strings.Repeat("[", 50000), `{"Value":"` + strings.Repeat("x", 2*control.MaxReply) + `"}`,
	}
)

// socket is that of a watcher which a test has started.
type socket struct {
	path       string
	filesystem uint64
}

// socketBelow returns the socket for the /dev/shm below a root directory.
func socketBelow(e *Env, root string) socket {
	var st unix.Statfs_t
	e.Must(unix.Statfs(root+Shm, &st))
	filesystem := mounts.FilesystemID(&st)
	return socket{root + control.SocketOf(filesystem), filesystem}
}

// send sends anything as a user, and returns what comes back.
func (s socket) send(e *Env, uid int, message []byte) []byte {
	e.Helper()
	var conn net.Conn
	var err error
	mounts.OnThrowawayThread(func() {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, math.MaxUint32, uintptr(uid), math.MaxUint32); errno != 0 {
			err = errno
			return
		}
		conn, err = net.Dial("unix", s.path)
	})
	e.Must(err)
	defer conn.Close()
	e.Must(conn.SetDeadline(time.Now().Add(Slow(30 * time.Second))))
	_, _ = conn.Write(message) // the watcher may have heard enough
	_ = conn.(*net.UnixConn).CloseWrite()
	reply, err := io.ReadAll(conn)
	if os.IsTimeout(err) {
		e.Fatalf("no answer to %.200q", message)
	}
	return reply
}

// ask demands a reply, which a worker that has died or hung does not give.
func (s socket) ask(e *Env, uid int, r control.Request) (reply control.Reply) {
	e.Helper()
	message, err := json.Marshal(r)
	e.Must(err)
	if text := s.send(e, uid, message); json.Unmarshal(text, &reply) != nil {
		e.Fatalf("the reply to %.200s is %.200q", message, text)
	}
	return reply
}

func (s socket) checkNoRestart(e *Env) {
	e.Helper()
	var status control.Status
	e.Must(json.Unmarshal(s.ask(e, 0, control.Request{Filesystem: s.filesystem, Attr: control.AttrStatus}).Value, &status))
	e.Equal("restarts", status.WorkerRestarts, 0)
}

func TestOddRequestsHarmNobody(t *testing.T) {
	t.Parallel()
	for name, what := range map[string]string{"one": Shm, "all": "--all"} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.Watch(what, Quick, "collect=dead")
				a := e.Actor()
				a.Make("held", 4096)
				options := e.Status().Options
				s := socketBelow(e, "")
				if what == "--all" {
					s.path = control.SocketOf(0)
				}
				silent, err := net.Dial("unix", s.path)
				e.Must(err)
				defer silent.Close()
				for _, uid := range []int{Alice, 0} {
					for _, text := range garbage {
						s.send(e, uid, []byte(text))
					}
					for _, r := range oddRequests(s.filesystem) {
						s.ask(e, uid, r)
					}
				}
				s.checkNoRestart(e)
				e.Equal("options", e.Status().Options, options)
				e.Kept("held")
				a.Kill()
				e.Empty()
			})
		})
	}
}

// oddRequests has each attribute with each value and with each inode. Its last pin is an unpin.
func oddRequests(filesystem uint64) (all []control.Request) {
	for _, attr := range attrs {
		for _, set := range []bool{false, true} {
			for _, value := range oddValues {
				all = append(all, control.Request{Filesystem: filesystem, Attr: attr, Set: set, Value: value})
			}
			for _, other := range []uint64{0, math.MaxUint64} {
				all = append(all, control.Request{Filesystem: other, Attr: attr, Set: set, Value: "{}"})
			}
			for _, inode := range oddInodes {
				for _, value := range []string{"{}", "1", "0"} {
					all = append(all, control.Request{Filesystem: filesystem, Inode: inode, Attr: attr, Set: set, Value: value})
				}
			}
		}
	}
	return all
}

// watcherApart starts a watcher in namespaces of its own, and returns its root
// directory. It cannot see the processes that ask it.
func watcherApart(e *Env) (root string) {
	if os.Geteuid() != 0 {
		e.Lacks("root")
	}
	cmd := Command(0, "unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", `
		mount -t tmpfs run /run; mount -t tmpfs -o size=1m shm /dev/shm
		./shmgc watch -o grace=0,collect=dead
		mkdir -p /dev/shm/dir/below; : >/dev/shm/dir/held
		echo ready; read -r end`)
	cmd.Dir = os.Getenv("SHMGC_TEST_BIN")
	input, err := cmd.StdinPipe()
	e.Must(err)
	output, err := cmd.StdoutPipe()
	e.Must(err)
	e.Must(cmd.Start())
	e.Cleanup(func() {
		input.Close()
		_ = cmd.Wait()
	})
	_, err = fmt.Fscanln(output, new(string))
	e.Must(err)
	return proc.Path(cmd.Process.Pid, "root")
}

func FuzzSocket(f *testing.F) {
	root := watcherApart(&Env{TB: f})
	s := socketBelow(&Env{TB: f}, root)
	for i, attr := range attrs {
		inode := oddInodes[i%len(oddInodes)]
		f.Add(attr, true, "1", inode.Generation, inode.Number, []byte(garbage[i%8]))
		f.Add(attr, false, oddValues[i%len(oddValues)], inode.Generation, inode.Number, []byte(`{"Attr":"`+attr+`"}`))
	}
	f.Fuzz(func(t *testing.T, attr string, set bool, value string, generation uint32, number uint64, raw []byte) {
		e := &Env{TB: t}
		s.send(e, 0, raw)
		if len(attr)+len(value) < control.MaxReply/8 { // even if all of it is escaped
			inode := control.Inode{Generation: generation, Number: number}
			s.ask(e, 0, control.Request{Filesystem: s.filesystem, Inode: inode, Attr: attr, Set: set, Value: value})
		}
		s.checkNoRestart(e)
		e.Must(unix.Access(root+Path("dir/held"), unix.F_OK))
	})
}
