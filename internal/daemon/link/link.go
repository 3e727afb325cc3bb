// Package link is the socket between the supervisor and its worker.
//
// After an upgrade an old supervisor talks to a new worker. So the descriptors
// and messages here keep their meaning for good, Hello and Ready may only gain
// fields, and both sides ignore a message that they do not know.
package link

import (
	"encoding/binary"
	"encoding/json"
	"time"

	"shmgc/internal/linux/packet"
	"shmgc/mountopts"
)

// Stage is the first argument of a worker. With CheckArg after it, the program
// exits 0 if it can be a worker and does nothing else.
const (
	Stage    = "__worker"
	CheckArg = "--check"
)

// Top is the name to look up in the root of a filesystem that has ACLs.
const Top = "store"

// The descriptors that a worker starts with. A watcher has no FDFuse, and as
// FDStore the memory file by which it announces itself.
const (
	FDSocket = 3 + iota
	FDFuse
	FDStore
	FDSlots
	FDJournalA
	FDJournalB
	FDProgram // the worker's own executable
	FDMetrics // a listening socket, if there is a metrics= option
	FDControl // a watcher's listening socket
	FDTree    // the store's mount, if Hello.Optional has it
	FDOpens   // likewise: a fanotify group that hears of the store's opens during an Absence

	// FDMount is a spare mount that keeps a stopped connection alive. No worker starts with it.
	FDMount = 100
)

// KeptFeed is what the supervisor of a watcher keeps the process feed under. The
// fanotify groups have the numbers from 1 on.
const KeptFeed = 1 << 32

// Kind is the first byte of a message.
type Kind byte

// The messages.
const (
	KindHello  Kind = 'H' // to the worker: a Hello, then Hello.Kept times KindKeep
	KindReady  Kind = 'R' // to the supervisor: a Ready
	KindError  Kind = 'E' // to the supervisor: why the worker cannot start
	KindKeep   Kind = 'K' // a node id, with a descriptor to keep for it or without to drop it
	KindPing   Kind = 'P' // to the worker, which sends it back
	KindQuit   Kind = 'Q' // to the worker: a Quit. To the supervisor: unmount
	KindTotals Kind = 'T' // to the worker, which answers with its control.Totals
	KindPause  Kind = 'Z' // to the worker: collect no more. It sends this back once no set is half removed

	KindNoPassthrough Kind = 'N' // to the supervisor, before a KindError: the cause is that the kernel refuses passthrough
	KindMadeWay       Kind = 'W' // to the supervisor: why a sandbox is a plain tmpfs from now on

	KindFile     Kind = 'F' // a descriptor and its number: in a Handover, or to the worker before QuitAndLinger
	KindTakeOver Kind = 'O' // to a stand-in, or a watcher's supervisor
	KindLetGo    Kind = 'L' // to a stand-in: close FDMount
)

// Quit is the body of a KindQuit to the worker.
type Quit string

// The ways to quit.
const (
	QuitAndLinger Quit = ""    // the directory is handed back; leave a stand-in
	QuitForGood   Quit = "end" // exit once idle
)

// Hello tells a worker what it serves.
type Hello struct {
	Dir         string
	Device      uint64 // of the FUSE mount
	Options     string // as mounted; the journal has later changes
	Covered     bool
	Mounted     time.Time
	Restarts    int  // 0 for the first worker
	Passthrough bool // as the first worker found
	Kept        int
	Watch       bool // it is a watcher, and an empty Dir stands for every container
	Ephemeral   bool // end with the supervisor, and not on a signal
	// JobSocket is where the commands ask a watcher that collects only what the shim reports. Others have none.
	JobSocket string
	InPlace   bool // that job has the node's own /dev/shm

	Program    string   // the path that an upgrade starts from; the worker has it as its last argument
	Optional   []int    // which of FDTree and FDOpens the worker has
	Lingering  bool     // the directory is handed back, so nothing is to be collected
	Absence    *Absence // set from then on, until a worker that does not linger has been ready
	NewOptions bool     // Options replace those in the journal
	Drop       Drop     // what this worker is to leave out, since many before it have failed

	// Namespaces are the supervisor's, by kind, in a Handover that a newcomer is offered.
	Namespaces map[string]string
}

// Drop is what a worker does not take over from its predecessor.
type Drop string

// Either way it keeps every file that exists.
const (
	DropWork  Drop = "work"  // the requests or notifications that were in hand
	DropState Drop = "state" // those, and the journal
)

// Config returns Options, parsed.
func (h Hello) Config() (mountopts.Config, error) { return mountopts.ParseFor(h.Watch, h.Options) }

// Absence is the time in which a mount was not at its directory.
type Absence struct {
	Since   time.Time
	Workers []int // the pids of its first few workers, whose opens make no holder
}

// Ready says that a worker serves.
type Ready struct {
	Version     string
	Passthrough bool
	Pauses      bool // it knows KindPause
}

// Message is a received message. FD is -1 if it came with none.
type Message struct {
	Kind Kind
	Body []byte
	FD   int
}

// Node returns the body of a KindKeep or a KindFile.
func (m Message) Node() uint64 {
	if len(m.Body) < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(m.Body)
}

// Socket is one end. Any goroutine may send, and one may receive.
type Socket struct{ conn *packet.Conn }

// Open takes over the descriptor of one end.
func Open(fd int) (Socket, error) {
	conn, err := packet.Open(fd)
	return Socket{conn}, err
}

// Pair returns two connected ends, the second for the worker to Open.
func Pair() (ours Socket, theirs int, err error) {
	conn, theirs, err := packet.Pair()
	return Socket{conn}, theirs, err
}

// Send sends a message, with descriptors if any are given.
func (s Socket) Send(kind Kind, body []byte, fds ...int) error {
	return s.conn.Send(append([]byte{byte(kind)}, body...), fds...)
}

// SendJSON sends a message whose body is v.
func (s Socket) SendJSON(kind Kind, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Send(kind, body)
}

// SendKeep sends a KindKeep; fd may be -1.
func (s Socket) SendKeep(node uint64, fd int) error { return s.sendNumbered(KindKeep, node, fd) }

// SendFile sends a KindFile.
func (s Socket) SendFile(number, fd int) error { return s.sendNumbered(KindFile, uint64(number), fd) }

func (s Socket) sendNumbered(kind Kind, number uint64, fd int) error {
	body := binary.LittleEndian.AppendUint64(nil, number)
	if fd < 0 {
		return s.Send(kind, body)
	}
	return s.Send(kind, body, fd)
}

// SetTimeout makes every call fail that is not done so long from now.
func (s Socket) SetTimeout(d time.Duration) { _ = s.conn.SetDeadline(time.Now().Add(d)) }

// Receive waits for a message. It returns io.EOF once the other end is closed
// and all that it sent has been received.
func (s Socket) Receive() (Message, error) {
	message, fds, err := s.conn.Receive()
	if err != nil {
		return Message{}, err
	}
	m := Message{Kind: Kind(message[0]), Body: message[1:], FD: -1}
	if len(fds) > 0 {
		m.FD = fds[0]
	}
	return m, nil
}

// Close closes this end.
func (s Socket) Close() { s.conn.Close() }
