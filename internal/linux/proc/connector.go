package proc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

// Connector is the kernel's proc connector, which announces each exit with its
// status on any kernel. It serves only the first pid, network and user
// namespaces, and before Linux 6.6 only root.
type Connector struct {
	FD int // readable when Read has something
}

// Exit is the end of one thread.
type Exit struct {
	PID, Thread int
	Status      int // as from wait
}

// A message is a netlink header, a connector header, and a struct proc_event.
// These are offsets from its start.
const (
	atIndex  = unix.SizeofNlMsghdr
	atAck    = atIndex + 12
	atLength = atIndex + 16
	atWhat   = atIndex + 20
	atThread = atWhat + 16 // for an acknowledgement, the errno
	atPID    = atWhat + 20
	atStatus = atWhat + 24

	procIndex, procValue = 1, 1 // CN_IDX_PROC, CN_VAL_PROC
	listen               = 1    // PROC_CN_MCAST_LISTEN
	whatAck, whatExit    = 0, 1 << 31
)

// OpenConnector subscribes to the exits of all processes.
func OpenConnector() (*Connector, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil, fmt.Errorf("the proc connector: %w", err)
	}
	c := &Connector{fd}
	if err := c.subscribe(); err != nil {
		c.Close()
		return nil, fmt.Errorf("the proc connector: %w", err)
	}
	return c, nil
}

// Close ends the subscription.
func (c *Connector) Close() { unix.Close(c.FD) }

func (c *Connector) subscribe() error {
	if err := c.filter(); err != nil {
		return err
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
	exit := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, whatExit)) // as BPF loads it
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

type connectorMessage [atStatus + 4]byte

func (m *connectorMessage) word(at int) uint32 { return binary.NativeEndian.Uint32(m[at:]) }

// receive returns the start of the kernel's next message, if one is queued.
func (c *Connector) receive() (m connectorMessage, ok bool) {
	for {
		size, from, err := unix.Recvfrom(c.FD, m[:], 0)
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // after an overflow some exits go untold
			return m, false
		}
		if sender, _ := from.(*unix.SockaddrNetlink); size == len(m) && sender != nil && sender.Pid == 0 {
			return m, true
		}
	}
}

// Read returns the next exit, if one is queued.
func (c *Connector) Read() (Exit, bool) {
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		if m.word(atWhat) == whatExit {
			return Exit{PID: int(m.word(atPID)), Thread: int(m.word(atThread)), Status: int(m.word(atStatus))}, true
		}
	}
	return Exit{}, false
}
