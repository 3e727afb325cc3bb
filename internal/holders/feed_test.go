package holders

import (
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// These are the highest pids there can be, which no process is likely to have.
const (
	daemonPID = 1<<pidBits - 1 - iota
	serverPID
	workerPID
)

func tableThatHeard(t *testing.T, news ...proc.News) *Table {
	table, _ := newTable(t, 100)
	table.recalls, table.feed = true, feed{living: map[int]*lineage{}, news: func(proc.News) {}}
	for _, n := range news {
		n.Thread = n.PID
		table.hear(n)
	}
	return table
}

func TestFeedDescribesTheDead(t *testing.T) {
	table := tableThatHeard(t,
		proc.News{What: proc.Forked, PID: serverPID, Parent: daemonPID},
		proc.News{What: proc.MadeSession, PID: serverPID},
		proc.News{What: proc.Execed, PID: serverPID},
		proc.News{What: proc.Forked, PID: workerPID, Parent: serverPID},
		proc.News{What: proc.Ended, PID: workerPID, Status: int(unix.SIGKILL)},
		proc.News{What: proc.Ended, PID: serverPID},
	)
	seen := table.Lookup(Inline{}, workerPID)
	if seen.Holder.End() != gc.Killed || len(seen.Company) != 1 || seen.Company[0].End() != gc.Succeeded {
		t.Errorf("the worker is %+v, with %+v", seen.Holder, seen.Company)
	}
	table.hear(proc.News{What: proc.Lost})
	if seen := table.Lookup(Inline{}, workerPID); !seen.Vanished {
		t.Errorf("after news was lost, it is still %+v", seen.Holder)
	}
}

func TestChildWithItsGrandparentsPidIsNoAncestor(t *testing.T) {
	table := tableThatHeard(t,
		proc.News{What: proc.Forked, PID: serverPID, Parent: daemonPID},
		proc.News{What: proc.Forked, PID: daemonPID, Parent: serverPID},
		proc.News{What: proc.Ended, PID: daemonPID},
		proc.News{What: proc.Ended, PID: serverPID},
	)
	if seen := table.Lookup(Inline{}, serverPID); seen.Holder != nil || seen.Vanished {
		t.Errorf("a fork of an unknown process is %+v", seen)
	}
}

// Seccomp kills one thread alone: a filter with SIGSYS, and the strict mode with SIGKILL.
func TestKillOfOneThreadIsNoCrashOfItsProcess(t *testing.T) {
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGSYS} {
		table := tableThatHeard(t,
			proc.News{What: proc.Forked, PID: serverPID, Parent: daemonPID},
			proc.News{What: proc.MadeSession, PID: serverPID},
			proc.News{What: proc.Execed, PID: serverPID},
		)
		table.hear(proc.News{What: proc.Forked, PID: serverPID, Thread: workerPID})
		table.hear(proc.News{What: proc.Ended, PID: serverPID, Thread: workerPID, Status: int(signal)})
		table.hear(proc.News{What: proc.Ended, PID: serverPID, Thread: serverPID})
		if got := table.Lookup(Inline{}, serverPID).Holder.End(); got != gc.Succeeded {
			t.Errorf("after %v it has ended as %v", signal, got)
		}
	}
}
