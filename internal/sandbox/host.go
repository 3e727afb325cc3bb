package sandbox

import (
	"errors"
	"net"
	"os"
	"time"

	"shmgc/internal/linux/packet"
)

// openListener takes over the descriptor on which later members connect.
func openListener(fd int) (*net.UnixListener, error) {
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return listener.(*net.UnixListener), nil
}

// host welcomes members until the last has left, and returns its socket.
// listener is nil if the sandbox is not shared.
func (k *keeper) host(first *packet.Conn, listener *net.UnixListener) (last *packet.Conn) {
	arrivals, departures := make(chan *packet.Conn), make(chan *packet.Conn)
	ended := make(chan struct{})
	defer close(ended)
	if listener != nil {
		defer listener.Close() // whoever is just coming starts a new sandbox
		go accept(listener, arrivals, ended)
	}
	members := 0
	admit := func(member *packet.Conn) {
		members++
		_ = send(member, k.welcome, k.place...) // if it is gone, the read will say so
		k.welcome.First = false
		go func() {
			_, _ = member.Read(make([]byte, 1)) // a member says nothing until it leaves
			departures <- member
		}()
	}
	admit(first)
	for {
		select {
		case member := <-arrivals:
			admit(member)
		case member := <-departures:
			members--
			if members == 0 {
				return member
			}
			member.Close()
		}
	}
}

// accept passes on this user's connections until the sandbox has ended.
func accept(listener *net.UnixListener, arrivals chan<- *packet.Conn, ended <-chan struct{}) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(time.Millisecond) // out of descriptors, until a member leaves
			continue
		}
		if !packet.IsOurs(conn) {
			conn.Close()
			continue
		}
		select {
		case arrivals <- &packet.Conn{UnixConn: conn}:
		case <-ended:
			conn.Close()
		}
	}
}
