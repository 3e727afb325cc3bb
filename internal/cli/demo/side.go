package demo

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/sandbox"
	"shmgc/internal/sysv"
)

const ready = "ready"

// side starts and interrupts the job, and prints a round for each time.
func side(collected bool) error {
	for range rounds {
		said, err := interrupt()
		if err != nil {
			return err
		}
		r, err := count()
		// A segment made without the shim is noticed within a second.
		for deadline := time.Now().Add(2 * time.Second); collected && err == nil && r != (round{}) && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
			r, err = count()
		}
		if err != nil {
			return err
		}
		if said != ready {
			r.Failure = said
		}
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			return err
		}
	}
	return nil
}

// interrupt starts the job, and kills it once it has said how its start went.
func interrupt() (said string, err error) {
	job := exec.Command("/proc/self/exe", Stage, "job")
	job.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	out, err := job.StdoutPipe()
	if err == nil {
		err = job.Start()
	}
	if err != nil {
		return "", err
	}
	said, err = bufio.NewReader(out).ReadString('\n')
	_ = job.Process.Kill()
	_ = job.Wait()
	return strings.TrimSpace(said), err
}

// count asks the kernel, not shmgc, what there is.
func count() (r round, err error) {
	entries, err := os.ReadDir(sandbox.Dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			r.Files++
			r.Bytes += info.Size()
		}
	}
	segments, listErr := sysv.All()
	for _, info := range segments {
		r.Segments++
		r.Bytes += int64(info.Segsz)
	}
	return r, errors.Join(err, listErr)
}

// leak is the job. Like many real ones, it would clean up only at its normal end.
func leak() error {
	if err := take(); err != nil {
		fmt.Println(err)
		return nil
	}
	fmt.Println(ready)
	time.Sleep(time.Minute)
	return nil
}

func take() error {
	name := fmt.Sprintf("%s/job.%d", sandbox.Dir, os.Getpid())
	fd, err := unix.Open(name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(fd, 0, 0, fileSize)
	}
	if err != nil {
		return errors.Join(err, unix.Unlink(name))
	}
	mapped, err := unix.Mmap(fd, 0, fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, segmentSize, unix.IPC_CREAT|0o600)
	if err != nil {
		return err
	}
	attached, err := unix.SysvShmAttach(id, 0, 0)
	if err != nil {
		return err
	}
	mapped[0], attached[0] = 1, 1
	return nil
}
