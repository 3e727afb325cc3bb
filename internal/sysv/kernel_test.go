package sysv

import "testing"

func TestSameSegment(t *testing.T) {
	first := Info{ID: 3}
	first.Segsz, first.Cpid, first.Ctime, first.Perm.Key, first.Perm.Mode = 4096, 70, 1000, 5, 0o600
	for what, c := range map[string]struct {
		change func(*Info)
		same   bool
	}{
		"attached":           {func(i *Info) { i.Nattch, i.Lpid, i.Atime = 1, 71, 1001 }, true},
		"set to what it was": {func(i *Info) { i.Ctime = 1001 }, true},
		"a new mode":         {func(i *Info) { i.Perm.Mode, i.Ctime = 0o660, 1001 }, true},
		"a new owner":        {func(i *Info) { i.Perm.Uid, i.Ctime = 9, 1001 }, true},
		"another id":         {func(i *Info) { i.ID++ }, false},
		"another key":        {func(i *Info) { i.Perm.Key++ }, false},
		"another size":       {func(i *Info) { i.Segsz++ }, false},
		"another creator":    {func(i *Info) { i.Cpid++ }, false},
		"another user's":     {func(i *Info) { i.Perm.Cuid++ }, false},
	} {
		later := first
		c.change(&later)
		if first.Same(later) != c.same {
			t.Errorf("%s: Same is %v", what, !c.same)
		}
	}
}
