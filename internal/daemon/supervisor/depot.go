package supervisor

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
)

// systemd stops a service before it starts it again, so there is no watcher left
// to ask. But it holds descriptors for a service through a restart, and closes
// them after a stop: see FileDescriptorStoreMax= in systemd.service(5).

// depot is that store. Its zero value, as outside systemd, takes nothing.
type depot struct {
	address string
	found   map[string]*os.File // what the service's last watcher has left, by name
}

// The names in the depot.
const helloName = "hello"

func fileName(number int) string { return fmt.Sprint("file-", number) }
func keptName(id uint64) string  { return fmt.Sprint("kept-", id) }

// depositedFiles leave the sockets out, so that their addresses are free after a stop.
var depositedFiles = []int{link.FDStore, link.FDSlots, link.FDJournalA, link.FDJournalB}

func openDepot() depot {
	d := depot{address: os.Getenv("NOTIFY_SOCKET"), found: map[string]*os.File{}}
	for _, file := range activation.Files(true) {
		d.found[file.Name()] = file
	}
	return d
}

// send tells systemd something. What gets lost only makes the next watcher keep more.
func (d depot) send(message string, rights []byte) {
	if d.address == "" {
		return
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(socket)
	_ = unix.Sendmsg(socket, []byte(message), rights, &unix.SockaddrUnix{Name: d.address}, 0)
}

func (d depot) remove(name string) { d.send("FDSTOREREMOVE=1\nFDNAME="+name, nil) }

func (d depot) put(name string, fd int) {
	d.remove(name)
	d.send("FDSTORE=1\nFDPOLL=0\nFDNAME="+name, unix.UnixRights(fd))
}

// deposit replaces what is in the depot. The Hello is there only while the rest is whole.
func (s watcher) deposit() {
	d := s.depot
	d.remove(helloName)
	for name, file := range d.found {
		d.remove(name)
		file.Close()
	}
	for _, number := range depositedFiles {
		d.put(fileName(number), s.files[number])
	}
	for id, fd := range s.kept {
		d.put(keptName(id), fd)
	}
	fd, err := unix.MemfdCreate("shmgc-hello", unix.MFD_CLOEXEC)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), helloName)
	defer file.Close()
	hello := s.hello
	hello.Namespaces = namespacesOf(os.Getpid())
	if json.NewEncoder(file).Encode(hello) == nil {
		d.put(helloName, fd)
	}
}

// predecessor returns the watcher of dir that has left its descriptors, or nil.
func (d depot) predecessor(dir string) *predecessor {
	h := link.Handover{Files: map[int]int{}, Kept: map[uint64]int{}}
	for name, file := range d.found {
		var number uint64
		if name == helloName {
			text, _ := os.ReadFile(proc.FDPath(int(file.Fd())))
			_ = json.Unmarshal(text, &h.Hello) // or else it is no watcher's
		} else if _, err := fmt.Sscanf(name, "file-%d", &number); err == nil {
			h.Files[int(number)], _ = unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0) // a new process has room
		} else if _, err := fmt.Sscanf(name, "kept-%d", &number); err == nil {
			h.Kept[number], _ = unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		}
	}
	if !h.Hello.Watch || h.Hello.Dir != dir || len(h.Files) < len(depositedFiles) {
		h.Close()
		return nil
	}
	return &predecessor{h, func() (link.Handover, error) { return link.Handover{Hello: h.Hello}, nil }}
}
