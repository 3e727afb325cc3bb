//go:build apps

package apps_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func buildShim(e *Env, compiler string, flags ...string) string {
	sources, err := filepath.Glob(Root() + "/shim/*.c")
	e.Must(err)
	flags = slices.Concat(sources[1:], flags, []string{"-std=c11", "-shared", "-fPIC", "-fvisibility=hidden"})
	return e.Compile(compiler, "libshmgc.so", "shim/"+filepath.Base(sources[0]), flags...)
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

func TestShimsExecUnderSanitizers(t *testing.T) {
	preloadTest(t, func(e *Env, _ string) {
		flags := []string{"-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"}
		shim := buildShim(e, "gcc", flags...)
		buildNarrow(e)
		starter := e.Compile("gcc", "starter", "tests/programs/starter.c", flags...)
		path := "PATH=/" + strings.Repeat("x", 5000) + "::" + os.Getenv("PATH")
		for list, want := range map[string]string{"%s": "", "%s:%[1]s": "", ":%s libm.so.6 ": ":libm.so.6 ", "libm.so.6:%s": "libm.so.6"} {
			e.Equal(list, silent(e, Alice, "env", path, "SHMGC_PRELOADED="+shim, "LD_PRELOAD="+fmt.Sprintf(list, shim), starter, Scratch, "narrow"), strings.Repeat("32-bit ["+want+"]\n", calls))
		}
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
		e.Equal("symbols with a version", e.Sh("nm -D "+Shim+" | sed -n /@/p"), "")

		exports := func(library string) []string {
			return strings.Fields(e.Sh("readelf -W --dyn-syms " + library + ` | awk '$6 == "DEFAULT" && $7 != "UND" { sub(/@.*/, "", $8); print $8 }'`))
		}
		libc := exports("$(cc -print-file-name=libc.so.6)")
		e.Equal("exports that libc lacks", slices.DeleteFunc(exports(Shim), func(name string) bool { return slices.Contains(libc, name) }),
			[]string{"__asan_default_options"})
	})
}

// A symbol of libgcc's would end every program, and the tests that run on arm64 are few.
func TestShimNeedsTheSameOfEachArchitecture(t *testing.T) {
	Isolated(t, func(e *Env) {
		needs := func(arch string) string {
			return e.Sh(fmt.Sprintf(`readelf -W --dyn-syms %s/bin/%s/libshmgc.so | awk '$7 == "UND" && $8 ~ /^_/ { print $8 }' | sort`, Root(), arch))
		}
		e.Contains(needs("amd64"), "__errno_location")
		e.Equal("what arm64 needs", needs("arm64"), needs("amd64"))
	})
}

func TestShimBehindAPreloadThatWrapsDlsym(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh(`cc -O0 -D_GNU_SOURCE -shared -fPIC -x c -o hook.so - <<-END
			#include <dlfcn.h>
			void *dlsym(void *library, const char *name) { return ((__typeof__(&dlsym))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"))(library, name); }
			END
			echo text >/dev/shm/file`)
		e.Equal("what cat reads", e.Run("env", "LD_PRELOAD="+Scratch+"/hook.so:"+Shim, "timeout", "60", "cat", Path("file")), "text\n")
	})
}
