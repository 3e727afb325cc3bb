//go:build apps

package apps_test

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	. "shmgc/tests/harness"
)

var crashes = flag.Int("crashes", 3, "how often each program that recovers from crashes is killed")

// A counter is a program that counts in /dev/shm, and promises to survive a crash. Each field is a script.
type counter struct {
	stage string // starts the count at 0
	write string // counts on for ever, and prints each count once it is committed
	check string // recovers, fails if the program finds damage, and prints the count
}

func sqliteCounter(mode string) counter {
	sqlite := "sqlite3 -bail /dev/shm/" + mode + ".db"
	return counter{
		stage: sqlite + ` 'PRAGMA journal_mode=` + mode + `; CREATE TABLE t(count, padding); CREATE INDEX counts ON t(count);
			INSERT INTO t SELECT 0, randomblob(200) FROM generate_series(1, 1000)'`,
		write: `yes 'PRAGMA cache_size=10; UPDATE t SET count = count + 1; SELECT min(count) FROM t;' | ` + sqlite,
		check: `test "$(` + sqlite + ` 'PRAGMA integrity_check; SELECT count(*), count(DISTINCT count) FROM t' | xargs)" = 'ok 1000|1'
			` + sqlite + ` 'SELECT min(count) FROM t'`,
	}
}

func lmdbCounter(e *Env) counter {
	program := strings.Join(python(e, "lmdb", "lmdb_counter.py", Path("lmdb")), " ")
	return counter{program + " stage", program + " write", program + " check"}
}

// Redis soon rewrites its log, and then none of the staged files is left.
func redisCounter(e *Env) counter {
	serve := e.Need("redis-server", "redis-server") + ` --port 0 --unixsocket $PWD/redis.sock --logfile $PWD/redis.log --dir /dev/shm/redis \
			--save '' --appendonly yes --appendfsync always --auto-aof-rewrite-min-size 1kb --hz 200 &
		redis="redis-cli -s redis.sock"
		until [ "$($redis ping 2>&1)" = PONG ]; do kill -0 $! || { tail redis.log; exit 1; }; sleep 0.01; done
		`
	return counter{
		stage: "mkdir /dev/shm/redis; " + serve + "$redis set count 0; $redis shutdown; wait",
		write: serve + "$redis -r -1 incr count",
		check: serve + "$redis get count; $redis shutdown; wait",
	}
}

// A killed git leaves its locks, on any filesystem, for the user to remove.
func gitCounter(e *Env) counter {
	git := e.Need("git", "git") + " -C /dev/shm/git -c user.name=test -c user.email=test@localhost -c maintenance.auto=false"
	commit := "echo $count >/dev/shm/git/count; " + git + " add count; " + git + " commit -qm $count"
	return counter{
		stage: "git init -q /dev/shm/git; count=0; " + commit,
		write: "count=$(" + git + " show HEAD:count); while count=$((count + 1)); do " + commit + "; echo $count; " + git + " repack -dq; done",
		check: "find /dev/shm/git -name '*.lock' -delete; " + git + " fsck --strict --no-dangling >&2; " + git + " show HEAD:count",
	}
}

// lastCount returns the last whole line, or -1 if there is none.
func lastCount(e *Env, printed string) int {
	e.Helper()
	lines := strings.Split(printed, "\n")
	if len(lines) < 2 {
		return -1
	}
	count, err := strconv.Atoi(lines[len(lines)-2])
	if err != nil {
		e.Fatalf("this ends in no count: %q", printed)
	}
	return count
}

func TestProgramsRecoverFromKillsAtRandomMoments(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		e.Need("sqlite3", "sqlite3")
		e.Setenv("HOME", Scratch)
		counters := map[string]counter{
			"SQLite with a log": sqliteCounter("wal"), "SQLite with a journal": sqliteCounter("delete"),
			"LMDB": lmdbCounter(e), "Redis": redisCounter(e), "git": gitCounter(e),
		}
		s.start(e)
		var staging []string
		for _, c := range counters {
			staging = append(staging, c.stage)
		}
		script := e.Script(strings.Join(append(staging, Pause), "\n"))

		for range *crashes {
			committed := map[string]int{}
			for name, c := range counters {
				writer := startService(e, "sh", "-ec", c.write)
				e.Await(name+" commits", func() bool { return lastCount(e, writer.printed()) >= 0 })
				time.Sleep(rand.N(50 * time.Millisecond))
				writer.kill()
				committed[name] = lastCount(e, writer.printed())
			}
			s.outlastGrace(e)
			for name, c := range counters {
				// It may have been killed between a commit and printing that.
				if found := lastCount(e, e.Output(Session(Command(0, "sh", "-ec", c.check)))); found != committed[name]+1 {
					e.Equal("the count of "+name, found, committed[name])
				}
			}
		}
		script.Finish()
	})
}
