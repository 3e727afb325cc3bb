package sysv

import (
	"time"

	"shmgc/gc"
)

// ChangeMode follows a change of the sysv= option. scanned says that the daemon's
// own namespace is to be scanned, and heard that the shim's messages are taken.
func (t *Tracker) ChangeMode(scanned, heard bool) error {
	wasScanned := t.All
	t.All = scanned
	// A segment whose later users will go unseen is kept.
	for _, s := range t.bySerial {
		losesScan := wasScanned && !scanned && s.ns == t.own
		if s.tid == 0 && (losesScan || !heard) {
			t.Collector.Mark(&s.Object, gc.Unidentified)
		}
	}
	if wasScanned {
		return nil
	}
	return t.SpareExisting()
}

// DoubtUsedSince keeps for good the segments that a process other than a holder
// may have attached since then, when the shim's messages reached nobody.
func (t *Tracker) DoubtUsedSince(since time.Time) {
	for _, s := range t.bySerial {
		if s.tid != 0 || t.scans(s.ns) {
			continue
		}
		var info Info
		err := t.within(s.ns, func() (err error) {
			info, err = Stat(s.info.ID)
			return err
		})
		if err != nil || info.Atime >= since.Unix()-1 && !s.HeldByPID(int(info.Lpid)) && !s.WasLastHeldByPID(int(info.Lpid)) {
			t.Collector.Mark(&s.Object, gc.Unidentified)
		}
	}
}
