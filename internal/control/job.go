package control

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"shmgc/internal/linux/packet"
)

// A job's watcher has no privileges, and so listens on an abstract socket. Its name
// stands for a directory in this package, and means all that the watcher has.

// SocketVariable names the socket of the job's watcher in its environment, for the shim and the commands.
const SocketVariable = "SHMGC_SOCKET"

// AttrWindUp is to be set on the watcher of a job in place, which has ended. It
// removes the orphans, and gives EBUSY while anything else may yet go.
const AttrWindUp = "system.shmgc.wind-up"

func jobPrefix() string { return fmt.Sprintf("@shmgc/job/%d/", os.Geteuid()) }

// NewJobSocket returns a name for the watcher of the job that the process pid starts.
func NewJobSocket(pid int) string { return fmt.Sprintf("%s%d/%016x", jobPrefix(), pid, rand.Uint64()) }

func isJobSocket(name string) bool { return strings.HasPrefix(name, jobPrefix()) }

// Job is a job of this user's that has a watcher.
type Job struct{ Socket, Name string }

// Jobs returns those in this network namespace.
func Jobs() (jobs []Job) {
	sockets, _ := packet.Names(jobPrefix()) // or else there are none
	for _, socket := range sockets {
		pid, _, _ := strings.Cut(strings.TrimPrefix(socket, jobPrefix()), "/")
		if Ping(socket) == nil {
			jobs = append(jobs, Job{socket, "run " + pid})
		}
	}
	return jobs
}

// WindUp sets AttrWindUp.
func WindUp(socket string) error { return setAttr(socket, AttrWindUp, "") }
