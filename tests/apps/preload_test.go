//go:build apps

package apps_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

// The preload of shmgc run must harm nothing, and print nothing.

// calls is how many ways tests/programs/starter.c has to start a program.
const calls = 11

// silent runs a command that must succeed with nothing on stderr, and returns its output.
func silent(e *Env, user int, argv ...string) string {
	e.Helper()
	r := e.Try(Command(user, argv...))
	if r.Code != 0 || r.Err != "" {
		e.Fatalf("%q: exit %d\nstdout:\n%sstderr:\n%s", argv, r.Code, r.Out, r.Err)
	}
	return r.Out
}

// jobPrints runs a job of Alice's, which must print want and nothing else.
func jobPrints(e *Env, want string, argv ...string) {
	e.Helper()
	e.Equal(fmt.Sprintf("output of %q", argv), silent(e, Alice, append([]string{Shmgc, "run"}, argv...)...), want)
}

func preloadTest(t *testing.T, test func(e *Env, probe string)) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Setenv("HOME", Scratch)
		e.Setenv("PATH", os.Getenv("PATH")+":"+Scratch)
		test(e, e.Compile("cc", "probe", "tests/programs/probe.c"))
	})
}

// ownPreload is a library that both architectures have.
const ownPreload = "libm.so.6"

// buildNarrow builds a 32-bit program.
func buildNarrow(e *Env) string {
	const libc = "/usr/lib32/libc.so.6"
	if _, err := os.Stat(libc); err != nil {
		e.Lacks("a 32-bit libc (apt-get install libc6-i386)")
	}
	return e.Compile("cc", "narrow", "tests/programs/narrow.c", "-m32", "-nostdlib", "-fno-stack-protector", libc)
}

// install copies shmgc and the shim to where make install would put them.
func install(e *Env, prefix string) (shmgc, shim string) {
	shmgc, shim = prefix+"/bin/shmgc", prefix+"/lib/libshmgc.so"
	e.Run("install", "-D", Shmgc, shmgc)
	e.Run("install", "-D", "-m", "644", Shim, shim)
	return shmgc, shim
}

func TestPreloadComesAfterTheUsersOwnAndOnce(t *testing.T) {
	preloadTest(t, func(e *Env, probe string) {
		other, otherShim := install(e, Scratch+"/other")
		const show = `echo $LD_PRELOAD $ASAN_OPTIONS; probe`
		const asan = " verify_asan_link_order=0\nshim\n"
		jobPrints(e, Shim+asan, "sh", "-c", show)
		jobPrints(e, Shim+asan, Shmgc, "run", "sh", "-c", show)
		jobPrints(e, Shim+asan, "--in-place", Shmgc, "run", "sh", "-c", show)
		jobPrints(e, otherShim+asan, other, "run", "sh", "-c", show)
		for own, want := range map[string]string{
			ownPreload:                   ownPreload + ":" + Shim,
			Shim + " " + ownPreload:      Shim + ":" + ownPreload,
			otherShim + ":" + ownPreload: ownPreload + ":" + Shim,
		} {
			e.Equal("with "+own, silent(e, Alice, "env", "LD_PRELOAD="+own, Shmgc, "run", "sh", "-c", show), want+asan)
		}

		// The user's library still gets the calls that the shim takes too.
		e.Setenv("LD_PRELOAD", e.Compile("cc", "cleaner.so", "tests/programs/eager_cleaner.c", "-shared", "-fPIC"))
		e.Contains(e.Try(Command(Alice, "sh", "-c", "LD_DEBUG=bindings exec shmgc run probe")).Err, "cleaner.so [0]: normal symbol `shm_unlink'")
	})
}

func TestRunPreloadsNoShimThatCannotBeLoaded(t *testing.T) {
	preloadTest(t, func(e *Env, probe string) {
		shmgc, _ := install(e, Scratch+"/good")
		e.Must(os.Symlink(shmgc, "link"))
		e.Equal("through a link", silent(e, Alice, "./link", "run", probe), "shim\n")
		for _, c := range []struct{ prefix, damage, why string }{
			{"missing", "rm $shim", "neither beside shmgc"},
			{"private", "chmod 600 $shim", "permission denied"},
			{"short", "truncate -s 4096 $shim", "no library for this machine"},
			{"fifo", "rm $shim; mkfifo $shim", "no regular file"},
			{"noexec", "mount --bind -o noexec $shim $shim", "noexec"},
			{"staged", "mv $shim /dev/shm; ln -s /dev/shm/libshmgc.so $shim", "it is in /dev/shm"},
			{"a b", ":", "a path with ' '"},
			{"a:b", ":", "a path with ':'"},
		} {
			shmgc, shim := install(e, Scratch+"/"+c.prefix)
			e.Sh("shim='" + shim + "'; " + c.damage)
			r := e.Try(Command(Alice, shmgc, "run", probe))
			e.Contains(r.Err, c.why)
			e.Equal(c.prefix+": output, and lines on stderr", []any{r.Out, strings.Count(r.Err, "\n")}, []any{"bare\n", 1})
		}
	})
}

func TestPreloadLeavesSanitizersWorking(t *testing.T) {
	preloadTest(t, func(e *Env, _ string) {
		asan := e.Compile("gcc", "asan", "tests/programs/probe.c", "-fsanitize=address")
		jobPrints(e, "shim\n", asan)
		jobPrints(e, "shim\n", "env", "ASAN_OPTIONS=detect_leaks=1", asan)
		e.Fails(Command(Alice, Shmgc, "run", asan, "overflow"), 1, "heap-buffer-overflow")
		e.Fails(Command(Alice, "env", "ASAN_OPTIONS=exitcode=9", Shmgc, "run", asan, "overflow"), 9)

		hooked := e.Compile("gcc", "hooked", "tests/programs/probe.c", "-fsanitize=address", "-DASAN_DEFAULTS")
		jobPrints(e, "shim\n", hooked)
		e.Fails(Command(Alice, Shmgc, "run", hooked, "overflow"), 7)

		// ThreadSanitizer fails by itself where addresses are very random.
		jobPrints(e, "shim\n", "setarch", "-R", e.Compile("gcc", "tsan", "tests/programs/probe.c", "-fsanitize=thread"))
	})
}

func TestPreloadIsKeptFrom32BitPrograms(t *testing.T) {
	preloadTest(t, func(e *Env, _ string) {
		narrow := buildNarrow(e)
		e.Must(os.WriteFile("narrow-script", []byte("#! "+narrow+" argument\n"), 0o755))
		e.Compile("cc", "starter", "tests/programs/starter.c")
		for _, own := range []string{"", ownPreload} {
			e.Setenv("LD_PRELOAD", own)
			want := "32-bit [" + own + "]\n"
			for _, name := range []string{"narrow", "narrow-script"} {
				jobPrints(e, want, name)
				jobPrints(e, strings.Repeat(want, calls), "starter", Scratch, name)
			}
			jobPrints(e, want, Shmgc, "run", narrow)
			jobPrints(e, want+want+want+"shim\n", "sh", "-c", "narrow; env narrow; bash -c narrow; probe")
			jobPrints(e, want+want+want, e.Need("/usr/bin/python3", "python3"), "-c",
				`import os, subprocess; subprocess.run("narrow"); subprocess.run("./narrow", close_fds=False); os.system("narrow")`)
		}
		jobPrints(e, "32-bit [libm.so.6 libdl.so.2]\n", "sh", "-c", `LD_PRELOAD="$LD_PRELOAD libdl.so.2" narrow | tr : ' '`)
	})
}

// startsAsLibcDoes tries each call of a starter that was built for some libc.
// -q drops only the line in which run itself names an old glibc.
func startsAsLibcDoes(e *Env, starter string) {
	e.Helper()
	buildNarrow(e)
	e.Sh("echo 'echo by the shell' > text; touch data; chmod +x text")
	jobPrints(e, strings.Repeat("shim\n", calls), "-q", starter, Scratch, "probe")
	jobPrints(e, strings.Repeat("32-bit []\n", calls), "-q", starter, Scratch, "narrow")
	jobPrints(e, strings.Repeat("argument\n", calls), "-q", starter, "/bin", "echo", "argument")
	// A program that cannot be run gives the same error as it does without the shim.
	for _, name := range []string{"text", "data", "missing"} {
		got := silent(e, Alice, Shmgc, "run", "-q", starter, Scratch, name)
		e.Equal("starting "+name, got, silent(e, Alice, starter, Scratch, name))
	}
}

func TestPreloadOnEachLibc(t *testing.T) {
	t.Parallel()
	t.Run("glibc", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) { startsAsLibcDoes(e, e.Compile("cc", "starter", "tests/programs/starter.c")) })
	})
	t.Run("musl", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) {
			musl := e.Need("musl-gcc", "musl-tools")
			jobPrints(e, "shim\n", e.Compile(musl, "musl-probe", "tests/programs/probe.c"))
			startsAsLibcDoes(e, e.Compile(musl, "starter", "tests/programs/starter.c"))
		})
	})
	for _, version := range []string{"2.17", "2.28"} {
		t.Run(version, func(t *testing.T) {
			preloadTest(t, func(e *Env, _ string) {
				root := Bin + "/glibc/" + version
				if _, err := os.Stat(root); err != nil {
					e.Lacks("glibc " + version + " (tests/glibc/fetch bin/glibc)")
				}
				build := func(output, source string, flags ...string) string {
					return e.Compile("cc", output, "tests/programs/"+source, append(flags, "--sysroot="+root,
						"-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu", // for the kernel's headers
						"-B"+root+"/usr/lib64", "-L"+root+"/usr/lib64", "-L"+root+"/lib64",
						"-Wl,--dynamic-linker="+root+"/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath="+root+"/lib64")...)
				}
				jobPrints(e, "shim\n", "-q", build("old-probe", "probe.c", "-pthread", "-lrt"))
				// Only the plugin has librt, where these versions keep shm_open.
				jobPrints(e, "shim\n", "-q", build("host", "probe.c", "-DHOST", "-ldl"), build("plugin.so", "probe.c", "-DPLUGIN", "-shared", "-fPIC", "-pthread", "-lrt"))
				startsAsLibcDoes(e, build("starter", "starter.c", "-ldl"))
			})
		})
	}
}

func TestPreloadUnderDebuggers(t *testing.T) {
	preloadTest(t, func(e *Env, probe string) {
		gdb := []string{Shmgc, "run", e.Need("gdb", "gdb"), "-batch", "-nx", "-ex", "break probe", "-ex", "run", "-ex", "continue"}
		e.Contains(silent(e, Alice, append(gdb, probe)...), "Breakpoint 1, ", "shim\n", "exited normally")
		jobPrints(e, "shim\n", e.Need("valgrind", "valgrind"), "-q", "--error-exitcode=1", "--leak-check=full", "--show-leak-kinds=all", "--track-fds=yes", probe)
	})
}

func TestPreloadIsKeptFromSetuidPrograms(t *testing.T) {
	preloadTest(t, func(e *Env, probe string) {
		e.Run("install", "-o", fmt.Sprint(Bob), "-m", "4755", probe, "setuid")
		jobPrints(e, "bare\n", "--in-place", "./setuid")
	})
}

// probeImage makes a root directory that has the probe and a shell, but not the shim.
func probeImage(e *Env) string {
	e.Sh(`mkdir -p root/bin root/etc root/proc root/dev/shm root/run/scratch; chmod 1777 root/dev/shm
		cp probe /bin/sh root/bin; cp --parents $(ldd probe | grep -o '/[^ ]*') root`)
	return Scratch + "/root"
}

func TestPreloadIsKeptFromImages(t *testing.T) {
	t.Parallel()
	t.Run("chroot", func(t *testing.T) {
		preloadTest(t, func(e *Env, probe string) {
			root, bwrap := probeImage(e), e.Need("bwrap", "bubblewrap")
			jobPrints(e, "bare\n", "unshare", "--map-root-user", "chroot", root, "/bin/probe")
			jobPrints(e, "bare\n", bwrap, "--bind", root, "/", "/bin/probe")
			jobPrints(e, "shim\n", bwrap, "--dev-bind", "/", "/", probe)
		})
	})
	t.Run("apptainer", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) {
			e.Setenv("PATH", os.Getenv("PATH")+":"+conda(e, "apptainer")+"/bin")
			e.Setenv("APPTAINER_CONFIGDIR", Scratch+"/config")
			root := probeImage(e)
			for _, name := range []string{"apptainer", "singularity"} {
				for _, run := range [][]string{{Shmgc, "run"}, {Shmgc, "run", "--in-place"}} {
					e.Equal(name, silent(e, nobody, append(run, name, "--silent", "exec", "--userns", root, "/bin/probe")...), "bare\n")
				}
			}
		})
	})
	t.Run("podman", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) {
			root := probeImage(e)
			e.Sh(fmt.Sprintf("mkdir -m 700 home; chown -R %d:%[1]d home root", nobody))
			e.Setenv("HOME", Scratch+"/home")
			e.Setenv("XDG_RUNTIME_DIR", Scratch+"/home")
			for _, flag := range []string{"--env-host=false", "--env-host"} {
				e.Equal(flag, silent(e, nobody, Shmgc, "run", "--in-place", e.Need("podman", "podman"), "--storage-driver", "vfs", "--runtime", "runc",
					"--cgroup-manager", "cgroupfs", "--events-backend", "none", "--log-level", "fatal",
					"run", "--rm", "--network", "none", flag, "--rootfs", root, "/bin/probe"), "bare\n")
			}
		})
	})
}

func TestPreloadIsKeptFromSlurmsNodes(t *testing.T) {
	preloadTest(t, func(e *Env, probe string) {
		cluster{}.start(e)
		e.Setenv("SLURM_MPI_TYPE", "none")
		e.Must(os.Mkdir("login", 0o755))
		// Only the login node has shmgc in that directory.
		onLogin := func(argv ...string) string {
			return silent(e, nobody, append([]string{e.Need("bwrap", "bubblewrap"), "--dev-bind", "/", "/", "--bind", Bin, Scratch + "/login",
				Scratch + "/login/shmgc", "run", "-q"}, argv...)...)
		}
		e.Equal("srun", onLogin("srun", "-Q", probe), "bare\n")
		e.Equal("salloc", onLogin("salloc", "-Q", "sh", "-c", "probe; srun -Q probe; srun -Q shmgc run probe"), "shim\nbare\nshim\n")
		onLogin("env", "LD_PRELOAD="+ownPreload+":"+Scratch+"/login/libshmgc.so", "sbatch", "-Q", "--output=out", "--wrap", "probe; echo $LD_PRELOAD done")
		printed := func() string { text, _ := os.ReadFile("out"); return string(text) }
		e.AwaitText(printed, "done")
		e.Equal("sbatch", printed(), "bare\n"+ownPreload+" done\n")

		e.Equal("a shim that the user preloads", silent(e, nobody, "env", "LD_PRELOAD="+Shim, "srun", "-Q", probe), "shim\n")
	})
}

// otherNode stands in for ssh. Its commands get a new environment, and do not see the shim.
const otherNode = `#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" bwrap --dev-bind / / --tmpfs /run/bin --unshare-uts --hostname other sh -c "$*"
`

func TestPreloadReachesOnlyLocalRanks(t *testing.T) {
	ranks := func(e *Env, launcher ...string) {
		e.Need("bwrap", "bubblewrap")
		e.Must(os.WriteFile("ssh", []byte(otherNode), 0o755))
		for _, own := range []string{"", ownPreload} {
			e.Setenv("LD_PRELOAD", own)
			out := silent(e, Alice, slices.Concat([]string{Shmgc, "run", "-q"}, launcher, []string{"sh", "-c", "echo $(uname -n) $(probe) $LD_PRELOAD"})...)
			e.Equal("ranks", slices.Sorted(strings.Lines(out)), []string{
				"localhost shim " + strings.TrimPrefix(own+":"+Shim, ":") + "\n",
				strings.TrimSpace("other bare "+own) + "\n",
			})
		}
	}
	t.Parallel()
	t.Run("openmpi", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) {
			e.MPIJob()
			e.Setenv("OMPI_MCA_plm_rsh_agent", Scratch+"/ssh")
			e.Setenv("SHELL", "/bin/sh") // Alice has no account, and Open MPI warns if it cannot tell her shell
			ranks(e, "mpirun", "--mca", "oob_tcp_if_include", "lo", "--host", "localhost,other", "-x", "LD_PRELOAD")
		})
	})
	t.Run("mpich", func(t *testing.T) {
		preloadTest(t, func(e *Env, _ string) {
			mpiexec, _ := mpich(e)
			ranks(e, mpiexec, "-launcher", "ssh", "-launcher-exec", Scratch+"/ssh", "-hosts", "localhost,other", "-n", "2")
		})
	})
}
