//go:build apps

package apps_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func buildShim(e *Env, compiler string, flags ...string) string {
	return e.Compile(compiler, "libshmgc.so", "shim/shim.c", append(flags, "-std=c11", "-shared", "-fPIC", "-fvisibility=hidden")...)
}

// exerciseShim takes every path through the shim, with the longest messages.
func exerciseShim(e *Env, actor, preload string) {
	e.Mount(Quick)
	for _, dir := range []string{Shm, Scratch, "/missing", "/" + strings.Repeat("x", 5000)} {
		var stderr bytes.Buffer
		cmd := Command(0, actor)
		cmd.Env, cmd.Stderr = append(os.Environ(), "LD_PRELOAD="+preload, "SHMGC_DEBUG=1", "SHMGC_DIR="+dir), &stderr
		a := e.Start(cmd)
		a.Fails(unix.EINVAL, "shmget", -1, -1, -1)
		a.Fails(unix.EINVAL, "shmat", 1<<31-1)
		a.Fails(unix.EINVAL, "shmat", -1)
		a.Do("threads", 8, "churn", 20)
		id := a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		a.Do("poke", a.Do("shmat", id), 1)
		if dir == Shm {
			e.Kept(Segment(id))
		} else {
			a.Do("rmid", id)
		}
		a.Exit()
		e.Empty()
		e.Contains(stderr.String(), "libshmgc: 1.g.ffffffff.")
		for line := range strings.Lines(stderr.String()) {
			if !strings.HasPrefix(line, "libshmgc: ") {
				e.Fatalf("the program said:\n%s", &stderr)
			}
		}
	}
}

func TestShimUnderSanitizers(t *testing.T) {
	Isolated(t, func(e *Env) {
		flags := []string{"-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread"}
		runtime := strings.TrimSpace(e.Run(e.Need("gcc", "gcc"), "-print-file-name=libasan.so"))
		exerciseShim(e, e.Compile("gcc", "actor", "tests/programs/actor.c", flags...), runtime+":"+buildShim(e, "gcc", flags...))
	})
}

func TestShimUnderMusl(t *testing.T) {
	Isolated(t, func(e *Env) {
		musl := e.Need("musl-gcc", "musl-tools")
		exerciseShim(e, e.Compile(musl, "actor", "tests/programs/actor.c"), Shim)
	})
}

func TestShimIsTiedToNoLibc(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Equal("libraries", e.Sh("readelf -d "+Shim+` | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p'`), "")
		e.Equal("exports", e.Sh("nm -D --defined-only --format=just-symbols "+Shim), "shmat\nshmget\n")
	})
}
