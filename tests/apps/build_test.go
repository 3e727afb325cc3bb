//go:build apps

package apps_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func clone(e *Env, dir string, flags ...string) {
	e.Run(append([]string{e.Need("git", "git"), "clone", "--quiet", "--no-tags", "file://" + Root(), dir}, flags...)...)
}

func TestVersionsRiseWithEachCommit(t *testing.T) {
	Isolated(t, func(e *Env) {
		clone(e, "clone")
		const commit = "git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m next"
		last := "0.1.0" // of the releases that had no other
		for _, change := range []string{":", commit, commit, "git tag v0.2.0", commit, "git tag v0.1.9-rc1; " + commit, "echo >> README.md"} {
			version := strings.TrimSpace(e.Sh("cd clone; " + change + "; packaging/version"))
			e.Run("dpkg", "--compare-versions", version, "gt", last)
			e.Contains(version, ".g"+e.Run("git", "-C", "clone", "rev-parse", "HEAD")[:7])
			last = version
		}
		e.Contains(last, "0.2.0+", ".dirty")

		clone(e, "shallow", "--depth=1")
		e.Fails(Command(0, "make", "-n", "-C", "shallow", "package"), 2, "git fetch --unshallow")
	})
}

func TestTwoBuildsOfACommitAreTheSame(t *testing.T) {
	Isolated(t, func(e *Env) {
		if _, err := os.Stat(Bin + "/tools/nfpm"); err != nil {
			e.Lacks("nfpm (make package)")
		}
		e.Setenv("NFPM", Bin+"/tools/nfpm")
		clone(e, "one")
		e.Run("make", "-C", "one", "package-"+runtime.GOARCH)
		e.Sh("umask 077; git clone -q --no-tags one another; cd another; touch stray; hostname another; TZ=XXX-14 make package-" + runtime.GOARCH)
		e.Run("diff", "-r", "one/dist", "another/dist")

		version := e.Sh("cd one; packaging/version")
		e.Equal("the package's version", e.Sh("dpkg-deb -f one/dist/*.deb Version"), version)
		e.Sh("ls one/dist/*.rpm; dpkg-deb -x one/dist/*.deb unpacked")
		for _, ask := range []string{"version", "--version"} {
			e.Equal(ask, e.Run("unpacked/usr/bin/shmgc", ask), "shmgc "+version)
		}
		checkLinks(e, "unpacked/usr/share/doc/shmgc")
	})
}

// checkLinks shows that each link in the installed docs leads to a file.
func checkLinks(e *Env, dir string) {
	link, count := regexp.MustCompile(`\]\(([^):#]+)[)#]`), 0
	e.Must(filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".md") {
			return err
		}
		text, err := os.ReadFile(file)
		for _, found := range link.FindAllStringSubmatch(string(text), -1) {
			count++
			if _, err := os.Stat(filepath.Join(filepath.Dir(file), found[1])); err != nil {
				e.Errorf("%s has a dangling link: %v", file, err)
			}
		}
		return err
	}))
	e.Equal("there are links", count > 0, true)
}

func TestInstallWhereverAsked(t *testing.T) {
	Isolated(t, func(e *Env) {
		throwaway(e)
		clone(e, "work/clone")
		const staged, prefix = Scratch + "/work/it's a stage", Scratch + "/my tools"
		e.Run("make", "-C", "work/clone", "install", "DESTDIR="+staged)
		e.Equal("what was made", e.Sh("ls work; git -C work/clone status --porcelain"), "clone\nit's a stage\n")
		e.Run("test", "-f", staged+"/usr/local/share/man/man1/shmgc-mount.1")
		checkLinks(e, staged+"/usr/local/share/doc/shmgc")
		e.Run("make", "-C", "work/clone", "uninstall", "DESTDIR="+staged)
		e.Equal("left behind", e.Run("find", staged, "!", "-type", "d"), "")

		e.Run("make", "-C", "work/clone", "install", "PREFIX="+prefix)
		e.Run(e.Need("systemd-analyze", "systemd"), "verify", "--man=no", prefix+"/lib/systemd/system/shmgc.service")
		e.Mount()
		for _, script := range []string{"prolog", "epilog"} {
			e.Equal(script, e.Try(Command(0, "env", "-i", "SLURM_JOB_ID=7", "SLURM_JOB_UID=1001", "SLURM_JOB_GID=1001", prefix+"/share/shmgc/slurm/"+script)), Result{})
			if script == "prolog" {
				e.Equal("the job's directory", e.Entry("job.7").Reason, "pinned")
			}
		}
		e.Empty()
	})
}

func TestImageNeedsNoEngineAndIsReproducible(t *testing.T) {
	Isolated(t, func(e *Env) {
		throwaway(e)
		clone(e, "clone")
		podman := e.Need("podman", "podman") + " --root " + Scratch + "/images --storage-driver vfs --cgroup-manager cgroupfs --events-backend none"
		const image = "registry.example:5000/tools/shmgc:7"
		e.Run("make", "-C", "clone", "image", "IMAGE="+image, "DOCKER="+podman)
		version := e.Sh("cd clone; packaging/version")
		e.Equal("the program in it", e.Sh("$("+podman+" image mount "+image+")/shmgc version"), "shmgc "+version)
		e.Equal("the manifests' images", e.Sh("grep -h 'image:.*shmgc' clone/dist/kubernetes/* | tr -d ' '"), strings.Repeat("image:"+image+"\n", 3))

		e.Sh("mkdir unpacked; tar -x -f clone/dist/shmgc-image.tar -C unpacked")
		for arch, machine := range map[string]string{"amd64": "X86-64", "arm64": "AArch64"} {
			e.Run("tar", "-x", "-f", layerFor(e, "unpacked", arch))
			e.Contains(e.Run("readelf", "-h", "shmgc"), machine)
		}

		e.Sh("mv clone/dist first; umask 077; TZ=XXX-14 make -C clone image DOCKER= IMAGE=" + image)
		e.Run("diff", "-r", "first", "clone/dist")
	})
}

// layerFor returns the file in an OCI layout that has an architecture's program.
func layerFor(e *Env, layout, arch string) string {
	type descriptor struct {
		Digest   string
		Platform struct{ Architecture string }
	}
	blob := func(d descriptor) string { return layout + "/blobs/" + strings.Replace(d.Digest, ":", "/", 1) }
	read := func(file string) (parts struct{ Manifests, Layers []descriptor }) {
		e.Must(json.Unmarshal([]byte(e.Run("cat", file)), &parts))
		return parts
	}
	for _, image := range read(blob(read(layout + "/index.json").Manifests[0])).Manifests {
		if image.Platform.Architecture == arch {
			return blob(read(blob(image)).Layers[0])
		}
	}
	e.Fatalf("there is no image for %s", arch)
	return ""
}
