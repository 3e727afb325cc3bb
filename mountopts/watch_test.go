package mountopts

import (
	"reflect"
	"testing"
)

func TestWatchOptionsSurviveBeingSaved(t *testing.T) {
	for _, text := range []string{"", "collect=dead,sysv=off,grace=5", `only=kubepods*,except="a,b",keep=passthrough=on`} {
		config, err := ParseWatch(text)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := ParseSaved(config.String()); err != nil || !reflect.DeepEqual(again, config) {
			t.Errorf("%q: %+v became %+v, %v", text, config, again, err)
		}
	}
	if mount, err := ParseSaved(Default().String()); err != nil || mount.Watch {
		t.Errorf("a mount's options became %+v, %v", mount, err)
	}
}

func TestSelects(t *testing.T) {
	const pod = "kubepods.slice/kubepods-burstable.slice/cri-containerd-1a2b.scope"
	for text, want := range map[string]bool{
		"": true, "only=kubepods*": true, "only='kubepods*'": true, "only=/kubepods.slice/": true, "only=docker*,only=cri-*": true,
		"only=/sys/fs/cgroup/kubepods.slice": true, "only=*burstable*/cri-*": true,
		"only=kubepods": false, "only=kubepods.slice/cri-*": false, "except=*burstable*": false, "only=kubepods*,except=cri-*": false,
		"except=/sys/fs/cgroup/kubepods.slice": false,
	} {
		config, err := ParseWatch(text)
		if got := config.Selects(pod); err != nil || got != want {
			t.Errorf("%q selects it: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"except={a,b}", `except="{a,b}"`, "except=**/x", "only=/", "only=["} {
		if _, err := ParseWatch(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
