package worker

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// standInTimeout is how long a stand-in may take to get ready. Requests wait meanwhile.
const standInTimeout = 5 * time.Second

// inheritedFiles returns the descriptors that this worker was started with, each under its own number.
func (w *worker) inheritedFiles(hasMetrics bool) map[int]int {
	numbers := append([]int{link.FDStore, link.FDSlots, link.FDJournalA, link.FDJournalB, link.FDProgram}, w.hello.Optional...)
	numbers = append(numbers, w.engine.descriptor())
	if hasMetrics {
		numbers = append(numbers, link.FDMetrics)
	}
	files := map[int]int{}
	for _, fd := range numbers {
		unix.CloseOnExec(fd)
		files[fd] = fd
	}
	return files
}

// handover returns what a stand-in needs. It is called with the lock.
func (w *worker) handover() link.Handover {
	h := link.Handover{Hello: w.hello, Files: maps.Clone(w.inherited), Kept: w.engine.handOver()}
	h.Hello.Restarts++
	h.Hello.Passthrough, h.Hello.NewOptions = w.passthrough, false
	h.Hello.Drop = ""
	h.Hello.Options = w.config.String()
	return h
}

// linger leaves a stand-in for those who still have the mount. parting is from the supervisor.
// If that works it keeps the lock, and this process must exit.
func (w *worker) linger(parting map[int]int) error {
	w.state.Lock()
	h := w.handover()
	maps.Copy(h.Files, parting)
	delete(h.Files, link.FDMetrics) // its address is free for others
	h.Hello.Lingering = true
	h.Hello.Absence = &link.Absence{Since: time.Now(), Workers: []int{os.Getpid()}}
	return w.leaveTo(h)
}

// replaceSupervisor is linger for a supervisor that has died.
func (w *worker) replaceSupervisor() error {
	w.state.Lock()
	return w.leaveTo(w.handover())
}

func (w *worker) leaveTo(h link.Handover) error {
	w.state.Commit()
	err := w.startStandIn(h)
	if err != nil {
		w.state.Unlock()
	}
	return err
}

func (w *worker) startStandIn(h link.Handover) error {
	ours, theirs, err := link.Pair()
	if err != nil {
		return err
	}
	w.standIn = ours // its closing tells the stand-in that this worker is gone
	socket := os.NewFile(uintptr(theirs), "link")
	cmd := exec.Command(proc.FDPath(link.FDProgram), link.StandInStage, w.hello.Dir)
	cmd.Args[0], cmd.ExtraFiles, cmd.SysProcAttr = "shmgc", []*os.File{socket}, &syscall.SysProcAttr{Setsid: true}
	if w.config.Log != "" {
		cmd.Stderr = os.Stderr
	}
	if w.config.LeaveCgroup {
		err = startOnHost(cmd)
	} else {
		err = cmd.Start()
	}
	socket.Close()
	if err != nil {
		return err
	}
	ours.SetTimeout(standInTimeout)
	_ = ours.SendHandover(h) // or else there is no answer
	if m, err := ours.Receive(); m.Kind != link.KindReady {
		_ = cmd.Process.Kill()
		return errors.Join(errors.New("the stand-in did not get ready"), err, cmd.Wait())
	}
	return nil
}

// startOnHost starts cmd in the mount namespace of pid 1, or failing that in this one.
// A container's loses its mounts, /proc among them, when the runtime deletes its root.
func startOnHost(cmd *exec.Cmd) (err error) {
	namespace, err := proc.OpenLink(1, "ns/mnt", unix.O_RDONLY)
	if err != nil {
		return cmd.Start()
	}
	defer unix.Close(namespace)
	mounts.OnThrowawayThread(func() {
		if unix.Unshare(unix.CLONE_FS) == nil {
			_ = unix.Setns(namespace, unix.CLONE_NEWNS)
		}
		err = cmd.Start()
	})
	return err
}
