//go:build apps

package apps_test

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

const nginxConfig = `daemon off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server {
		listen unix:/dev/shm/nginx.sock;
		return 204;
	}
}`

func nginxCommand(e *Env) *exec.Cmd {
	e.Must(os.WriteFile("nginx.conf", []byte(nginxConfig), 0o600))
	return Session(Command(0, e.Need("nginx", "nginx"), "-p", Scratch, "-c", "nginx.conf", "-e", "stderr"))
}

func nginxAnswers() bool {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		Dial:              func(string, string) (net.Conn, error) { return net.Dial("unix", Path("nginx.sock")) },
	}}
	response, err := client.Get("http://localhost/")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusNoContent
}

func startNginx(e *Env) (master *exec.Cmd) {
	master = nginxCommand(e)
	e.Background(master)
	e.Await("nginx answers", nginxAnswers)
	return master
}

// killSession kills what is in the session of a command, so that none of it sees another die.
func killSession(e *Env, leader *exec.Cmd) {
	pids, err := proc.PIDs()
	e.Must(err)
	pids = slices.DeleteFunc(pids, func(pid int) bool {
		stat, err := proc.ReadStat(pid)
		return err != nil || stat.Session != leader.Process.Pid
	})
	for _, signal := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
		for _, pid := range pids {
			_ = unix.Kill(pid, signal) // it may have ended by itself
		}
	}
	_ = leader.Wait()
	for _, pid := range pids {
		e.Dead(pid)
	}
}

func TestKilledNginxCannotRestartOnTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		killSession(e, startNginx(e))
		e.Fails(nginxCommand(e), 1, "Address already in use")
	})
}

func TestKilledNginxRestartsAtOnce(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount("grace=never")
		for range 3 {
			killSession(e, startNginx(e))
		}
	})
}

func TestNginxKeepsItsSocketWhileAWorkerListens(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		master := startNginx(e)
		e.Must(master.Process.Kill())
		_ = master.Wait()
		e.Kept("nginx.sock")
		e.Equal("the worker answers", nginxAnswers(), true)
		killSession(e, master)
		e.Empty()
		killSession(e, startNginx(e))
	})
}

func killThreeMPIRuns(e *Env) {
	program := e.MPIJob()
	for range 3 {
		job := launch(e, Session(Command(0, "env", "TMPDIR="+Shm, "mpirun", "-np", "4", program, "60")))
		e.Contains(job.printed(), "ready with 4 ranks")
		killSession(e, job.cmd)
	}
}

func TestKilledMPIRunsLeaveNoDirectory(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		killThreeMPIRuns(e)
		e.Empty()
	})
}

// Among what they leave is a FIFO, whose openers a watcher is not told of.
func TestKilledMPIRunsLeaveNoSessionDirectoryUnderAnyPolicy(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e)
		killThreeMPIRuns(e)
		s.leavesNothing(e, "debugger_attach_fifo")
	})
}
