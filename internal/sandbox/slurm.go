package sandbox

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/packet"
	"shmgc/internal/linux/proc"
	"shmgc/internal/sandbox/job"
)

// Slurm kills whatever a step has started when that step ends, a keeper too. So a
// sandbox for the whole job is started by a process that only stays in it, the holder.
// On the batch script's node that is a part of the script's step, and is still there
// while the script traps SIGTERM. Elsewhere it is a task of a step beside the others.

// HolderStage is the first argument of the process that runs HoldForJob.
const HolderStage = "__job"

// besideScript is a holder's last argument if it has a pidfd of the batch script as fdScript.
const (
	besideScript = "script"
	fdScript     = 3
)

// readyMark starts the line by which a holder says that its sandbox is there.
const readyMark = "shmgc-ready "

// ErrNoJobSandbox says that this node has no sandbox for the whole of this job.
var ErrNoJobSandbox = errors.New("the job has no sandbox on this node; run shmgc run --job in its batch script, and the command under srun")

func slurmJob() string { return os.Getenv("SLURM_JOB_ID") }

// InSlurmJob reports whether this process is a part of a Slurm job.
func InSlurmJob() bool { return slurmJob() != "" }

func jobShare() string { return "slurm-job:" + slurmJob() }

// inShortStep reports whether this process is in a step that others will follow,
// unlike a batch script or an interactive shell.
func inShortStep() bool {
	const firstSpecial = 0xfffffff0 // the ids of batch, extern and interactive
	step, err := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	return err == nil && step < firstSpecial && os.Getenv("SLURM_PTY_PORT") == ""
}

// JoinJob joins the sandbox that StartForJob has started.
func JoinJob() (*Member, error) {
	if !InSlurmJob() {
		return nil, ErrNoJobSandbox
	}
	fd, err := dial(socketPrefix(jobShare()), "")
	if err != nil {
		return nil, fmt.Errorf("look for the job's sandbox: %w", err)
	}
	if fd < 0 {
		return nil, ErrNoJobSandbox
	}
	socket, err := packet.Open(fd)
	if err != nil {
		return nil, err
	}
	return join(socket)
}

// StartForJob sees to it that each node of the Slurm job has a sandbox until that
// job ends. It returns the different descriptions of them. With willJoin the caller
// learns that by joining, so a sandbox that was there before is left out.
func StartForJob(o Options, willJoin bool) ([]Description, error) {
	if member, err := JoinJob(); err == nil {
		member.Leave()
		if willJoin {
			return nil, nil
		}
		return []Description{member.Description}, nil
	}
	if inShortStep() {
		return nil, errors.New("a step cannot start a sandbox that outlasts it; run shmgc run --job in the batch script first, without srun")
	}
	nodes, err := strconv.Atoi(os.Getenv("SLURM_JOB_NUM_NODES"))
	if err != nil {
		return nil, errors.New("SLURM_JOB_NUM_NODES is not a number; use it in a batch script or under salloc")
	}
	o.Share = jobShare()
	script := batchScript()
	if script == nil {
		return startInStep(o, nodes)
	}
	defer script.Close()
	holder, err := holderCommand(o)
	if err != nil {
		return nil, err
	}
	holder.Args = append(holder.Args, besideScript)
	holder.ExtraFiles[0] = script
	here, err := awaitHolders(holder, 1)
	if err != nil || nodes == 1 {
		return here, err
	}
	everywhere, err := startInStep(o, nodes)
	if err != nil {
		_ = holder.Process.Kill() // or the next try would take the job to have its sandboxes
		_ = holder.Wait()
		return nil, err
	}
	return append(here, slices.DeleteFunc(everywhere, func(d Description) bool { return d == here[0] })...), nil
}

// batchScript returns a pidfd of the batch script that this process descends from, or nil.
func batchScript() *os.File {
	for pid := os.Getpid(); pid > 1; {
		stat, err := proc.ReadStat(pid)
		if err != nil {
			return nil
		}
		title, _ := os.ReadFile(proc.Path(stat.Parent, "cmdline")) // of root's, which hidepid hides
		if strings.HasPrefix(string(title), "slurmstepd: ["+slurmJob()+".batch") {
			fd, err := unix.PidfdOpen(pid, 0)
			if err != nil {
				return nil
			}
			return os.NewFile(uintptr(fd), "script")
		}
		pid = stat.Parent
	}
	return nil
}

// holderCommand returns a holder that has no descriptor of this process's, and no terminal.
func holderCommand(o Options) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	wishes, _ := json.Marshal(o) // strings and bools
	holder := exec.Command(program, HolderStage, string(wishes))
	holder.Dir = "/"
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	inherited, err := job.Inherited()
	holder.ExtraFiles = make([]*os.File, slices.Max(append(inherited, fdScript))-2) // which closes them
	return holder, err
}

// startInStep has srun run a holder on each node. Its flags override what
// the job has asked for its own steps, which srun finds in the environment.
func startInStep(o Options, nodes int) ([]Description, error) {
	holder, err := holderCommand(o)
	if err != nil {
		return nil, err
	}
	count := strconv.Itoa(nodes)
	srun := exec.Command("srun", "--job-name=shmgc", "--nodes="+count, "--ntasks="+count, "--ntasks-per-node=1", "--distribution=cyclic",
		"--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=1", "--chdir=/",
		"--input=none", "--output=all", "--error=all")
	srun.Args = append(srun.Args, holder.Args...)
	srun.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "SLURM_NTASKS_PER_") || strings.HasPrefix(setting, "SLURM_GPUS_PER_")
	})
	srun.SysProcAttr, srun.ExtraFiles = holder.SysProcAttr, holder.ExtraFiles
	return awaitHolders(srun, nodes)
}

// awaitHolders starts a holder or their srun, and leaves it running once every holder is ready.
func awaitHolders(cmd *exec.Cmd, nodes int) (distinct []Description, err error) {
	// Not a pipe, since it may write here long after this process has gone.
	fd, err := unix.MemfdCreate("errors", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	complaints := os.NewFile(uintptr(fd), "errors")
	defer complaints.Close()
	cmd.Stderr = complaints
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	defer output.Close()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for lines := bufio.NewScanner(output); nodes > 0 && lines.Scan(); {
		var d Description
		if _, body, _ := strings.Cut(lines.Text(), readyMark); json.Unmarshal([]byte(body), &d) != nil {
			continue // from a task prolog
		}
		nodes--
		if !slices.Contains(distinct, d) {
			distinct = append(distinct, d)
		}
	}
	if nodes == 0 {
		return distinct, nil
	}
	err = cmp.Or(cmd.Wait(), errGone)
	said, _ := io.ReadAll(io.NewSectionReader(complaints, 0, 4096)) // the error says something without
	return nil, fmt.Errorf("%s could not start the sandbox (%w):\n%s", filepath.Base(cmd.Path), err, strings.TrimSpace(string(said)))
}
