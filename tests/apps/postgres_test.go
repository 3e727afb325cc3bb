//go:build apps

package apps_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

const nobody = 65534 // PostgreSQL wants a user with a name

type postgres struct {
	e   *Env
	bin string
}

func newPostgres(e *Env) postgres {
	e.NeedRoot()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		e.Lacks("PostgreSQL 15 or later (apt-get install postgresql)")
	}
	p := postgres{e, filepath.Dir(found[len(found)-1])}
	e.Output(Command(nobody, p.bin+"/initdb", "--no-sync", "--no-locale", "-D", "data"))
	return p
}

func (p postgres) query(sql string) Result {
	return p.e.Try(Command(nobody, p.bin+"/psql", "-XAtq", "-h", Scratch, "postgres", "-c", sql))
}

func (p postgres) start(env ...string) *exec.Cmd {
	server := Command(nobody, p.bin+"/postgres", "-D", "data", "-k", Scratch, "--listen_addresses=", "--fsync=off",
		"--autovacuum=off", "--max_locks_per_transaction=1024")
	server.Env = append(os.Environ(), env...)
	p.e.Background(Session(server)) // as a service does
	p.e.Await("PostgreSQL answers", func() bool { return p.query("select 1").Code == 0 })
	return server
}

// kill kills the postmaster, whose children then exit by themselves.
func (p postgres) kill(server *exec.Cmd) {
	p.e.Must(server.Process.Kill())
	_ = server.Wait()
}

func TestPostgresKeepsItsUnmappedStatistics(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		p := newPostgres(e)
		server := p.start()
		e.Equal("making tables", p.query(`do $$ begin for i in 1..6000 loop
			execute format('create table t%s as select 1', i); end loop; end $$`), Result{})
		var unmapped []string
		e.Await("a segment is mapped by nobody", func() bool {
			maps := e.Sh("cat /proc/[0-9]*/maps 2>/dev/null || true")
			unmapped = slices.DeleteFunc(e.Names(), func(name string) bool { return strings.Contains(maps, name) })
			return len(unmapped) > 0 && len(e.Entry(unmapped[0]).Holders) == 1
		})
		e.Equal("its holder", e.Entry(unmapped[0]).Holders[0].PID, server.Process.Pid)
		e.Kept(unmapped...)
		// Here a subreaper adopts the orphaned children, and only the worker that
		// heard of their forks can tell it from their family.
		if e.Way != Watch {
			e.KillWorker()
			e.Kept(unmapped...)
		}
		e.Equal("the statistics", p.query("select sum(n_tup_ins) from pg_stat_user_tables"), Result{Out: "6000\n"})
		p.kill(server)
		e.Await("no file is left", func() bool { return len(e.Names()) == 0 })
		if e.Way == Watch {
			e.Empty()
		} else {
			e.Equal("segments, which no shim reported", len(e.Segments()), 1)
		}
	}, Passthrough, Cached)
}

func TestPostgresUnderTheShimIsKilledAndStartsAgain(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		p := newPostgres(e)
		for _, sql := range []string{"create table t as select 7", "table t"} {
			server := p.start("LD_PRELOAD=" + Shim)
			segment := Segment(e.Segments()[0].ID)
			e.Kept(append(e.Names(), segment)...)
			e.Equal(sql, p.query(sql).Code, 0)
			p.kill(server)
			e.Empty()
		}
	})
}
