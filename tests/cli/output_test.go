package cli_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// populate leaves one of everything, with awkward names.
func populate(e *Env) {
	const name = "\x1b[2J\xff\u009b\u202e\x7f\"\\"
	a := e.Actor()
	a.Do("name", name)
	a.Make(name+"-kept", 4096)
	a.Make(name, 4096)
	e.Run(Shmgc, "pin", Path(name+"-kept"))
	a.Kill()
	e.Collected(name)
	a = e.Shimmed(0)
	a.Do("name", name)
	a.Make("a-name-that-is-too-long-for-its-column.0123456", 5<<20)
	a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
}

func scrape(e *Env) string {
	response, err := http.Get("http://127.0.0.1:9477/metrics")
	e.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	e.Must(err)
	return string(body)
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick, "metrics=9477")
		populate(e)
		e.AwaitText(e.Log, "msg=collect")
		outputs := map[string]string{"log": e.Log(), "metrics": scrape(e)}
		for _, command := range []string{"ls", "status", "events"} {
			outputs[command], outputs[command+" --json"] = e.Run(Shmgc, command), e.Run(Shmgc, command, "--json")
			e.Equal(command+" is JSON", json.Valid([]byte(outputs[command+" --json"])), true)
			e.Contains(outputs[command], `\x1b[2J`)
		}
		for name, out := range outputs {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				e.Errorf("%s has raw bytes: %q", name, out)
			}
		}
		var entries []control.Entry
		e.JSON(0, &entries, "ls")
		e.Equal("the exact name", Exists(entries[1].Exact()) && Exists(entries[2].Exact()), true)
	})
}

var escapes = regexp.MustCompile(`\x1b\[[0-9;]*[a-zA-Z]`)

func TestOutputFitsEightyColumns(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		populate(e)
		e.Sh("mkdir plain; touch plain/file")
		for _, noColour := range []string{"", "1"} {
			cmd := Command(0, "sh", "-c", "shmgc ls; shmgc status; shmgc events; shmgc doctor; shmgc sweep plain; echo finished; read x")
			cmd.Env = append(os.Environ(), "TERM=xterm", "NO_COLOR="+noColour)
			_, shown := e.Terminal(cmd)
			e.AwaitText(shown, "finished")
			e.Equal("colour with NO_COLOR="+noColour, escapes.MatchString(shown()), noColour == "")
			for line := range strings.Lines(escapes.ReplaceAllString(shown(), "")) {
				if utf8.RuneCountInString(line) > 81 {
					e.Errorf("too long: %s", line)
				}
			}
		}
	})
}

func TestWatchRedraws(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		_, shown := e.Terminal(Command(0, Shmgc, "ls", "--watch"))
		e.AwaitText(shown, "no files")
		e.Sh("cd /dev/shm; mkdir $(seq 40)")
		e.AwaitText(shown, "... and 20 more lines")
		e.Contains(shown(), "\x1b[H")
	})
}

func TestMetrics(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick, "metrics=9477")
		e.Equal("listening on", regexp.MustCompile(`\w+:2505`).FindAllString(e.Sh("cat /proc/net/tcp*"), -1), []string{"0100007F:2505"})
		e.Leak("secret-name")
		e.Collected("secret-name")
		a := e.Actor()
		a.Do("shm_unlink", "secret-name")
		a.Do("write", a.Do("shm_open", "secret-held", Exclusive, 0o600), 8192)
		e.KillWorker()
		page := scrape(e)
		e.Contains(page, `shmgc_files{state="held"} 1`, `shmgc_file_bytes{state="held"} 8192`, `shmgc_collections_total{kind="file"} 1`,
			"shmgc_forgiven_unlinks_total 1", "shmgc_worker_restarts_total 1", "shmgc_request_duration_seconds_bucket")
		e.Equal("a file name is in it", strings.Contains(page, "secret"), false)
		e.Must(os.Mkdir("second", 0o755))
		e.Fails(Command(0, Shmgc, "mount", "second", "-o", "metrics=9477"), 1, "address already in use")
	})
}

func TestSweepRespectsLivingProcessesAndUsers(t *testing.T) {
	Isolated(t, func(e *Env) {
		creator, maker, attached, bob := e.Actor(), e.Actor(), e.Actor(), e.ActorOf(Bob)
		idle := creator.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		used, keyed := maker.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600), maker.Do("shmget", 0x99, 4096, unix.IPC_CREAT|0o600)
		attached.Do("shmat", used)
		maker.Do("close", maker.Do("shm_open", "roots", Exclusive, 0o666))
		bob.Make("bobs", 4096)
		maker.Kill()
		bob.Kill()
		e.Output(Command(Bob, Shmgc, "sweep", "--delete", "--older-than=0"))
		e.Equal("after Bob's sweep", []any{e.Names(), len(e.Segments())}, []any{[]string{"roots"}, 3})
		e.Run(Shmgc, "sweep", "--delete", "--older-than=0", "--keep", "sysv:0x99")
		e.Equal("after root's", []any{e.Names(), Exists(Segment(idle)), Exists(Segment(used)), Exists(Segment(keyed))}, []any{[]string{}, true, true, true})
	})
}
