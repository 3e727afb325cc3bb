package mountopts

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

var accepted = map[string]func(*Config){
	"":                             func(*Config) {},
	"grace=5":                      func(c *Config) { c.Grace = 5 * time.Second },
	"grace=0.5,":                   func(c *Config) { c.Grace = 500 * time.Millisecond },
	"grace=1d12h":                  func(c *Config) { c.Grace = 36 * time.Hour },
	"grace=1,grace=Never":          func(c *Config) { c.Grace = Never },
	" dry_run, holders=CGROUP":     func(c *Config) { c.DryRun, c.Holders = true, "cgroup" },
	"collect=Crashed":              func(c *Config) { c.Collect = "crashed" },
	"collect=crashed,collect=dead": func(*Config) {},
	"unlink=strict\r\n":            func(c *Config) { c.Unlink = "strict" },
	"unlink_window = 90m":          func(c *Config) { c.UnlinkWindow = 90 * time.Minute },
	"size=1g,size=64M":             func(c *Config) { c.Tmpfs = []string{"size=64m"} },
	"size=2GiB,mode=1777":          func(c *Config) { c.Tmpfs = []string{"size=2g", "mode=1777"} },
	"size=50%,huge=advise":         func(c *Config) { c.Tmpfs = []string{"size=50%", "huge=advise"} },
	`context="u:r:t:s0:c1,c2"`:     func(c *Config) { c.Labels = []string{"context=u:r:t:s0:c1,c2"} },
	"metrics=9477":                 func(c *Config) { c.Metrics = "127.0.0.1:9477" },
	"metrics=[::]:1":               func(c *Config) { c.Metrics = "[::]:1" },
	"keep=sysv:0x2A,keep=sysv:-1":  func(c *Config) { c.KeepKeys = []uint32{42, 0xffffffff} },
	`keep=/dev/shm/a*,keep=/b,keep="c,d",keep=e/`:         func(c *Config) { c.Keep = []string{"a*", "b", "c,d", "e"} },
	`keep='a*',keep=/dev/shm/b/c,keep=d/**,keep=[!e]`:     func(c *Config) { c.Keep = []string{"a*", "b/c", "d/**", "[^e]"} },
	`keep="a b;#",keep='c d',keep=e\ f,keep="it's"`:       func(c *Config) { c.Keep = []string{"a b;#", "c d", `e\ f`, "it's"} },
	`keep=/SYSV:1,keep="“a”",keep=数据*,keep = guard`:       func(c *Config) { c.Keep = []string{`\SYSV:1`, "“a”", "数据*", "guard"} },
	"grace='5s',\n\tlog='/a b',\r\nexpire=1d12h\n":        func(c *Config) { c.Grace, c.Log, c.Expire = 5*time.Second, "/a b", 36*time.Hour },
	`log=./stderr,scratch='tmp*',scratch="/dev/shm/a b/"`: func(c *Config) { c.Log, c.Scratch = "./stderr", []string{"tmp*", "a b"} },
	"scratch=a,noscratch,expire=1h,expire=Never":          func(*Config) {},
	"keep=a,nokeep,keep_plain,nokeep_plain":               func(c *Config) { c.Keep = nil },
	"defaults,rw,nofail,x-systemd.requires=a,noexec,ro":   func(c *Config) { c.Flags = []string{"noexec", "ro"} },
}

func TestAccepted(t *testing.T) {
	for text, change := range accepted {
		want := Default()
		change(&want)
		if got, err := Parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v (%v), want %+v", text, got, err, want)
		}
	}
}

func TestRefusedByName(t *testing.T) {
	for _, word := range []string{
		"grase=5", "grace", "grace=", "grace=-1", "grace=5 s", "grace=1y", "grace=999999999d", "holders=all", "collect", "collect=crash", "dry_run=0", "size=1.5g", "size=-1",
		"size=99999999e", "mode=999", "uid=alice", "keep=[", "keep=/", "keep=sysv:0", "keep=sysv:x", "metrics=0", "metrics=host:1", "spin=50", `keep="a`, "=",
		"keep=/mnt/shm/a", "keep=**/a", `keep="{a,b}"`, "keep=a{1..3}",
	} {
		if _, err := Parse("rw," + word); err == nil || !strings.Contains(err.Error(), strings.ReplaceAll(word, `"`, `\"`)) {
			t.Errorf("%s: got %v", word, err)
		}
	}
}

func TestChange(t *testing.T) {
	live, _ := Parse("size=1g,noexec,keep=a")
	next, err := live.Change("remount,rw,nosuid,relatime,size=1G,grace=9,keep=b,dry_run")
	if want := "grace=9s,holders=family,keep=a,keep=b,dry_run"; err != nil || !strings.HasPrefix(next.String(), want) {
		t.Errorf("got %v (%v)", next, err)
	}
	for _, word := range []string{"mode=700", "context=a", "holders=opener", "passthrough=off", "leave_tmpfs", "ro", "exec"} {
		if _, err := live.Change(word); err == nil {
			t.Errorf("%s was accepted", word)
		}
	}
}

// Options cross from process to process as text, so that must lose nothing.
func FuzzParse(f *testing.F) {
	for text := range accepted {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(config.String()); err != nil || again.String() != config.String() {
			t.Errorf("%q became %q and then %q (%v)", text, config, again, err)
		}
	})
}
