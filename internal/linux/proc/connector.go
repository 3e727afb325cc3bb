package proc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Connector is the kernel's proc connector, which announces each fork, exec and
// exit, the last with its status, on any kernel. It serves only the first pid, network and user
// namespaces, and before Linux 6.6 only root.
type Connector struct {
	FD int // readable when Read has something
	// overflowed says that news was lost after all that is queued now.
	overflowed bool
}

// News is something that happened to one thread.
type News struct {
	What        What
	PID, Thread int
	Parent      int           // of one that was Forked
	Status      int           // of one that Ended, as from wait
	At          time.Duration // by CLOCK_MONOTONIC
}

// What says which kind of News it is.
type What uint32

// The kernel's numbers, but for Lost.
const (
	Forked      What = 1
	Execed      What = 2
	MadeSession What = 0x80
	Ended       What = 1 << 31
	Lost        What = 3 // the queue has overflowed
)

// Interest says which News to subscribe to.
type Interest bool

// The interests.
const (
	Exits   Interest = false
	AllNews Interest = true
)

// A message is a netlink header, a connector header, and a struct proc_event.
// These are offsets from its start.
const (
	atIndex  = unix.SizeofNlMsghdr
	atAck    = atIndex + 12
	atLength = atIndex + 16
	atWhat   = atIndex + 20
	atTime   = atWhat + 8
	atThread = atWhat + 16 // for an acknowledgement, the errno
	atPID    = atWhat + 20
	atStatus = atWhat + 24
	// A fork has the parent at atThread and atPID.
	atChildThread = atWhat + 24
	atChildPID    = atWhat + 28

	procIndex, procValue = 1, 1 // CN_IDX_PROC, CN_VAL_PROC
	listen               = 1    // PROC_CN_MCAST_LISTEN
	whatAck              = 0
)

// OpenConnector subscribes to the news of all processes.
func OpenConnector(interest Interest) (*Connector, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil, fmt.Errorf("the proc connector: %w", err)
	}
	c := &Connector{FD: fd}
	if err := c.subscribe(interest); err != nil {
		c.Close()
		return nil, fmt.Errorf("the proc connector: %w", err)
	}
	return c, nil
}

// Close ends the subscription.
func (c *Connector) Close() { unix.Close(c.FD) }

func (c *Connector) subscribe(interest Interest) error {
	if interest == Exits {
		if err := c.filter(); err != nil {
			return err
		}
	}
	_ = unix.SetsockoptInt(c.FD, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 8<<20) // the default overflows sooner
	if err := unix.Bind(c.FD, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: procIndex}); err != nil {
		return err
	}
	token := rand.Uint32()
	request := make([]byte, atWhat+4)
	binary.NativeEndian.PutUint32(request, uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.NLMSG_DONE)
	binary.NativeEndian.PutUint32(request[atIndex:], procIndex)
	binary.NativeEndian.PutUint32(request[atIndex+4:], procValue)
	binary.NativeEndian.PutUint32(request[atAck:], token)
	binary.NativeEndian.PutUint16(request[atLength:], 4)
	binary.NativeEndian.PutUint32(request[atWhat:], listen)
	if err := unix.Sendto(c.FD, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The kernel acknowledges before sendto returns, or else never.
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		if m.word(atWhat) != whatAck || m.word(atAck) != token+1 {
			continue
		}
		if errno := m.word(atThread); errno != 0 {
			return unix.Errno(errno)
		}
		return nil
	}
	return errors.New("it does not answer in this namespace")
}

// filter spares the daemon a wake-up for each fork and exec, and for each thread
// but a process's first that ends with status 0.
func (c *Connector) filter() error {
	const load, equal, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	exit := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, uint32(Ended))) // as BPF loads it
	// A jump gives the number of instructions to skip.
	program := []unix.SockFilter{
		{Code: load, K: atWhat},
		{Code: equal, K: whatAck, Jt: 7},
		{Code: equal, K: exit, Jf: 7},
		{Code: load, K: atStatus},
		{Code: equal, K: 0, Jf: 4},
		{Code: load, K: atPID},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: load, K: atThread},
		{Code: equal | unix.BPF_X, Jf: 1},
		{Code: ret, K: 0xffff}, // accept
		{Code: ret, K: 0},      // drop
	}
	return unix.SetsockoptSockFprog(c.FD, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

type connectorMessage [atChildPID + 4]byte

func (m *connectorMessage) word(at int) uint32 { return binary.NativeEndian.Uint32(m[at:]) }

// receive returns the start of the kernel's next message, if one is queued.
func (c *Connector) receive() (m connectorMessage, ok bool) {
	for {
		size, from, err := unix.Recvfrom(c.FD, m[:], 0)
		if errors.Is(err, unix.ENOBUFS) { // which comes before the older messages
			c.overflowed = true
			continue
		}
		if err != nil {
			return m, false
		}
		if sender, _ := from.(*unix.SockaddrNetlink); size == len(m) && sender != nil && sender.Pid == 0 {
			return m, true
		}
	}
}

// Read returns the next news, if any is queued.
func (c *Connector) Read() (News, bool) {
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		n := News{
			What: What(m.word(atWhat)), PID: int(m.word(atPID)), Thread: int(m.word(atThread)),
			At: time.Duration(binary.NativeEndian.Uint64(m[atTime:])),
		}
		switch n.What {
		case Forked:
			n.Parent, n.PID, n.Thread = n.PID, int(m.word(atChildPID)), int(m.word(atChildThread))
		case Ended:
			n.Status = int(m.word(atStatus))
		case Execed, MadeSession:
		default:
			continue
		}
		return n, true
	}
	wasLost := c.overflowed
	c.overflowed = false
	return News{What: Lost}, wasLost
}

// suspended is how long the machine has slept at least, in nanoseconds.
var suspended atomic.Int64

// Ticks returns the time of the news on the clock of Stat.Start.
func (n News) Ticks() uint64 {
	// In this order, a delay between the readings can only make their difference too small.
	var booted, awake unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &booted) // cannot fail for these clocks
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &awake)
	slept := max(suspended.Load(), booted.Nano()-awake.Nano())
	suspended.Store(slept)
	return uint64((n.At + time.Duration(slept)) / tick)
}

// TicksNow returns the present time on the clock of Stat.Start.
func TicksNow() uint64 {
	var booted unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &booted) // cannot fail for this clock
	return uint64(time.Duration(booted.Nano()) / tick)
}
