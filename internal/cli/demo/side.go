package demo

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/sandbox"
	"shmgc/internal/sysv"
)

const ready = "ready"

// script is the job, and takes a path and two sizes. Like many real ones, it would
// clean up only at its normal end. The shim cannot see into a Go program such as
// this one, so the work is left to util-linux.
const script = `exec 2>&1
fallocate -l "$2" "$1" || { rm -f "$1"; exit; }
segment=$(ipcmk -M "$3") || { rm "$1"; exit; }
echo ` + ready + `
read -r _
rm "$1"; ipcrm -m "${segment##* }"`

// programs are what a host may lack of those in script.
var programs = []string{"sh", "fallocate", "ipcmk"}

// side starts and interrupts the job, and prints a round for each time.
func side(collected bool) error {
	for n := range rounds {
		said, err := interrupt(fmt.Sprint(sandbox.Dir, "/job.", n))
		if err != nil {
			return err
		}
		r, err := count()
		// A segment made without the shim is noticed within a second.
		for deadline := time.Now().Add(5 * time.Second); collected && err == nil && r != (round{}) && time.Now().Before(deadline); {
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
func interrupt(path string) (said string, err error) {
	job := exec.Command("sh", "-c", script, "job", path, strconv.Itoa(fileSize), strconv.Itoa(segmentSize))
	job.Env, job.SysProcAttr = append(os.Environ(), "LC_ALL=C"), &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	in, err := job.StdinPipe() // on which it waits
	if err != nil {
		return "", err
	}
	out, err := job.StdoutPipe()
	if err == nil {
		err = job.Start()
	}
	if err != nil {
		return "", err
	}
	said, err = bufio.NewReader(out).ReadString('\n')
	if said == ready+"\n" {
		_ = job.Process.Kill()
	}
	in.Close()
	_ = job.Wait()
	cause := said[strings.LastIndex(said, ":")+1:]
	return strings.ToLower(strings.TrimSpace(cause)), err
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
