//go:build apps

package apps_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

const (
	// fillLedger makes 40,000 rows, none of them changed.
	fillLedger = `CREATE TABLE ledger(id INTEGER PRIMARY KEY, changed, note);
		INSERT INTO ledger SELECT value, 0, 'entry ' || value FROM generate_series(1, 40000);
		CREATE INDEX notes ON ledger(note);`
	// changeLedger is too large for its cache, so it reaches the file though it is never committed.
	changeLedger = "PRAGMA cache_size=10; BEGIN; UPDATE ledger SET changed = 1, note = note || ', changed';"
	checkLedger  = "PRAGMA integrity_check; SELECT count(*), sum(changed) FROM ledger;"
	intactLedger = "ok\n40000|0\n"

	sayDone = "SELECT 'done';"
)

// sqlite runs statements in a new process, and returns its answers and complaints.
func sqlite(e *Env, file, statements string) string {
	e.Helper()
	r := e.Try(Session(Command(0, e.Need("sqlite3", "sqlite3"), file, statements)))
	return r.Out + r.Err
}

// eachCopy runs test on two copies of seed.db: one from before the daemon, and one from a script that goes on.
func eachCopy(e *Env, s setup, test func(file string)) {
	e.Output(Session(Command(0, "cp", "seed.db", Path("older.db"))))
	s.start(e)
	script := e.Script("cp seed.db /dev/shm/copied.db; " + Pause)
	test(Path("copied.db"))
	test(Path("older.db"))
	script.Finish()
	if s.policy == dead {
		e.Collected("copied.db")
	}
}

func TestKilledSQLiteKeepsItsCommittedRows(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		e.Equal("the mode", sqlite(e, "seed.db", "PRAGMA journal_mode=WAL; CREATE TABLE devices(id)"), "wal\n")
		eachCopy(e, s, func(file string) {
			writer := startService(e, "sqlite3", file)
			writer.ask("INSERT INTO devices SELECT value FROM generate_series(1, 200);" + sayDone)
			writer.kill()
			s.outlastGrace(e)
			e.Equal("the rows of "+file, sqlite(e, file, "SELECT count(*) FROM devices"), "200\n")
		})
	})
}

func TestKilledSQLiteRollsItsUpdateBack(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		sqlite(e, "seed.db", fillLedger)
		eachCopy(e, s, func(file string) {
			writer := startService(e, "sqlite3", file)
			writer.ask(changeLedger + sayDone)
			writer.kill()
			s.outlastGrace(e)
			e.Equal("the check of "+file, sqlite(e, file, checkLedger), intactLedger)
		})
	})
}

// Here only the reader keeps the database.
func TestSQLiteReaderSeesNothingOfAWriterThatTimedOut(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		sqlite(e, "seed.db", fillLedger)
		s.start(e)
		script := e.Script("cp seed.db /dev/shm/ledger.db; " + Pause)
		reader := startService(e, "sqlite3", Path("ledger.db"))
		e.Equal("the first row", reader.ask("SELECT min(id) FROM ledger;"+sayDone), "1\n")
		script.Finish()

		writer := startService(e, "timeout", "600", "sqlite3", Path("ledger.db"))
		writer.ask("PRAGMA cache_size=10; BEGIN; UPDATE ledger SET changed = 1;" + sayDone)
		e.Equal("the end of timeout", writer.end(unix.SIGALRM), "exit status 124") // as when its time is up
		s.outlastGrace(e)
		e.Equal("the reader's check", reader.ask(checkLedger+sayDone), intactLedger)
		if reader.kill(); s.policy == dead {
			awaitNoFile(e)
		}
	})
}
