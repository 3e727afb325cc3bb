package files

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/lease"
	"shmgc/internal/state"
)

// A file can have more names than can be looked at while requests wait. Then an
// audit goes through them over several inspections, to see that each is in place
// and none is kept. After that, each inspection is about the last few.

const (
	namesAtOnce = 256
	// auditLife is how long an audit may rest before it has to start over.
	auditLife = 500 * time.Millisecond
)

type audit struct {
	passed   int           // how many of the node's names, from the first on
	names    int           // that it had then
	revision uint64        // of the collector's pins and policy
	at       time.Duration // when it last got further
}

// namesToInspect returns the names of n that an inspection is to be about: all,
// or some that decide for all. It returns collector.ErrUnfinished until it can.
func (t *Table) namesToInspect(n *Node, file *lease.File) ([]Name, error) {
	if len(n.Names) <= namesAtOnce {
		return n.Names, nil
	}
	a, revision := t.audits[n], t.config.Collector.Revision()
	if a.names != len(n.Names) || a.revision != revision || state.Now()-a.at > auditLife {
		a = audit{names: len(n.Names), revision: revision}
	}
	a.at = state.Now()
	if a.passed == a.names {
		t.audits[n] = a
		return n.Names[a.names-namesAtOnce:], nil
	}
	next := n.Names[a.passed:min(a.passed+namesAtOnce, a.names)]
	present, err := t.presentNames(next, file)
	if err != nil {
		return nil, err
	}
	if len(present) < len(next) || t.config.Collector.PolicyOf(&n.Object).Keeps(n.Flags, t.verifiedFacts(n, present)) != "" {
		delete(t.audits, n)
		return next, nil
	}
	a.passed += len(next)
	t.audits[n] = a
	return nil, collector.ErrUnfinished
}

// verifiedFacts is facts, with gc.Moved unless the directories are where the table has them.
func (t *Table) verifiedFacts(n *Node, names []Name) gc.Facts {
	facts := t.facts(names)
	isDecided := n.Flags&gc.Condemned != 0 // it was verified with its set, which now goes whole
	if !isDecided && t.belowMovedDirectory(names, max(n.SetUsed(), t.config.Collector.Asked())) {
		facts.Flags |= gc.Moved
	}
	return facts
}

// resumeAudit follows the removal of some of n's names. What it has left have passed.
func (t *Table) resumeAudit(n *Node) {
	if a, isAudited := t.audits[n]; isAudited {
		a.passed, a.names = len(n.Names), len(n.Names)
		t.audits[n] = a
	}
}
