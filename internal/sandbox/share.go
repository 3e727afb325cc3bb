package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/packet"
)

// LauncherJob names the job of which this process is a rank, or returns "".
func LauncherJob() string {
	env := os.Getenv
	switch {
	case env("PMIX_NAMESPACE") != "": // Open MPI's mpirun, and srun --mpi=pmix
		return "pmix:" + env("PMIX_NAMESPACE")
	case env("SLURM_JOB_ID") != "" && env("SLURM_STEP_ID") != "" && env("SLURM_PROCID") != "":
		return "slurm:" + env("SLURM_JOB_ID") + "." + env("SLURM_STEP_ID")
	}
	// Hydra, of MPICH and Intel MPI, gives no id but a socket to its proxy on this node.
	if fd, err := strconv.Atoi(env("PMI_FD")); err == nil {
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid != 0 {
			return fmt.Sprint("pmi:", peer.Pid)
		}
	}
	if env("PMI_PORT") != "" { // with -pmi-port, that proxy's address
		return "pmi-port:" + env("PMI_PORT")
	}
	return ""
}

const meetTimeout = 2 * time.Minute

// meet joins the sandbox named o.Share, or starts it.
//
// A keeper listens on an abstract socket, whose name ends in a random part.
// A rank that sees none listens and then looks again. Of two that do so at once
// at least one sees the other and withdraws, so at most one starts a keeper.
func meet(o Options) (*Member, error) {
	prefix := socketPrefix(o.Share)
	if o.InPlace {
		prefix = socketPrefix("in place\x00" + o.Share)
	}
	deadline := time.Now().Add(meetTimeout)
	for pause := time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 200*time.Millisecond) {
		other, err := dial(prefix, "")
		if other < 0 && err == nil {
			name := fmt.Sprintf("%s%016x", prefix, rand.Uint64())
			listener, listenErr := listen(name)
			if listenErr != nil {
				return nil, fmt.Errorf("listen for the job's other ranks: %w", listenErr)
			}
			// Twice, since a listing may skip a line while sockets come and go.
			for i := 0; i < 2 && other < 0 && err == nil; i++ {
				other, err = dial(prefix, name)
			}
			if other < 0 && err == nil {
				defer unix.Close(listener)
				return found(o, listener)
			}
			unix.Close(listener)
		}
		if err != nil {
			return nil, fmt.Errorf("look for the job's other ranks: %w", err)
		}
		socket, err := packet.Open(other)
		if err != nil {
			return nil, err
		}
		if m, err := join(socket); !errors.Is(err, errGone) {
			return m, err
		}
		time.Sleep(rand.N(pause))
	}
	return nil, fmt.Errorf("the sandbox %q could be neither joined nor started within %v", o.Share, meetTimeout)
}

func socketPrefix(share string) string {
	sum := sha256.Sum256([]byte(share))
	return fmt.Sprintf("@shmgc/1/%d/%x/", os.Geteuid(), sum[:16])
}

func listen(name string) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: name}); err == nil {
		err = unix.Listen(fd, 1<<16)
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, err
}

// dial connects to a socket of this user's whose name has prefix and is not
// except. It returns -1 if there is none.
func dial(prefix, except string) (int, error) {
	names, err := packet.Names(prefix)
	names = slices.DeleteFunc(names, func(name string) bool { return name == except })
	// A full queue hides the owner. A keeper empties its own within this time.
	for deadline := time.Now().Add(time.Second); err == nil && len(names) > 0 && time.Now().Before(deadline); {
		var full []string
		for _, name := range names {
			fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
			if err != nil {
				return -1, err
			}
			if err = unix.Connect(fd, &unix.SockaddrUnix{Name: name}); err == nil && packet.Ours(fd) {
				return fd, unix.SetNonblock(fd, false)
			} else if errors.Is(err, unix.EAGAIN) {
				full = append(full, name)
			}
			unix.Close(fd)
		}
		names = full
		if len(full) > 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return -1, err
}
