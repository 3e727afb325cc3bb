package files

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files/store"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// This file is what names have to do with sets and scratch.

// named follows each name that n gains.
func (t *Table) named(n *Node, name Name) {
	if !n.Tracked() {
		return
	}
	names := t.facts(n.Names[:min(len(n.Names), fewNames)])
	names.Partial = len(n.Names) > fewNames
	t.config.Collector.Named(&n.Object, names)
	t.joinDirectory(n, name)
	if base := gc.JournalOf(name.Base); base != "" && n.IsRegular() {
		t.joinJournal(n, t.discover(Name{name.Dir, base}))
	}
	for _, suffix := range gc.JournalSuffixes() {
		t.joinJournal(t.names[Name{name.Dir, name.Base + suffix}], n)
	}
}

// joinJournal puts a database in one set with its journal, if the owner of that
// could have written to it. Either may be nil.
func (t *Table) joinJournal(log, database *Node) {
	if log == nil || database == nil || !log.IsRegular() || !database.IsRegular() {
		return
	}
	var j, d unix.Stat_t
	_, _ = t.Stat(log.ID, &j) // or else it counts as root's
	_, _ = t.Stat(database.ID, &d)
	if j.Uid == 0 || j.Uid == d.Uid || d.Mode&0o022 != 0 {
		t.Tell(database, gc.Act{Deed: gc.Journalled}, holders.Sighting{})
		t.joinIfPlain(log, database)
	}
}

// joinDirectory makes one set of all that is below a top-level directory.
func (t *Table) joinDirectory(n *Node, name Name) {
	if name.Dir != t.Root {
		t.joinIfPlain(n, name.Dir)
	}
}

func (t *Table) joinIfPlain(n, other *Node) {
	if (n.IsDir() || n.Flags.IsPlain()) && (other.IsDir() || other.Flags.IsPlain()) {
		t.config.Collector.Join(&n.Object, &other.Object)
	}
}

// Replacing comes before n is renamed over old.
func (t *Table) Replacing(n, old *Node) { t.config.Collector.Replace(&n.Object, &old.Object) }

// discover returns the node of a name, and adds it if that was made unseen. It may be nil.
func (t *Table) discover(name Name) (n *Node) {
	if known := t.names[name]; known != nil {
		return known
	}
	_ = t.inDir(name, func(dir int, base string) error { // or else there is none
		var st unix.Stat_t
		id, err := t.config.Store.Identify(dir, base, &st)
		n = t.nodes[id]
		if err == nil && n == nil && (t.config.Watch == nil || t.config.Watch.Missed(&st)) {
			n = t.AddForeign(id, &st)
			t.GainedName(n, name)
		}
		return err
	})
	return n
}

// entrySize is what each entry adds to the size of a directory on tmpfs.
const entrySize = 20

// Probe implements collector.Prober.
func (t *Table) Probe(id uint64) error {
	n := t.nodes[id]
	fd, err := t.Open(n, unix.O_PATH)
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_SIZE, &st) // cannot fail on an open file
	if st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
		return fmt.Errorf("a part of its set is immutable or append-only: %w", unix.EPERM)
	}
	if n.IsDir() && int64(st.Size) != emptySize+entrySize*int64(n.children) {
		return t.discoverEntries(n)
	}
	return nil
}

// discoverEntries enters what the table lacks of a directory, until one keeps its set.
func (t *Table) discoverEntries(dir *Node) error {
	fd, err := t.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return errors.Join(errors.New("a directory of its set cannot be read"), err)
	}
	defer unix.Close(fd)
	for d := range (&store.Stream{FD: fd}).All() {
		name := Name{dir, d.Name}
		if isDot(d.Name) || t.names[name] != nil {
			continue
		}
		if n := t.discover(name); n != nil && n != t.Root && n.Tracked() {
			if n.Fellow() != dir.Fellow() {
				t.joinIfPlain(n, dir)
			}
			if n.SetFiles() > 0 && !n.Collectable() {
				break
			}
		}
	}
	return nil
}

// purge removes n at once if its set is being removed, so that no client finds a part of that.
func (t *Table) purge(n *Node) {
	if n != nil && n.Flags&gc.Condemned != 0 {
		t.config.Collector.Purge(&n.Object)
	}
}

// NoteBlindness says that files may have been made unseen until now. What a process
// that is alive now writes later may belong with those.
func (t *Table) NoteBlindness() {
	var st unix.Stat_t
	if unix.Fstat(t.config.Store.Root, &st) != nil || st.Size > emptySize {
		t.blindUntil = proc.TicksNow()
		t.saveBlindness()
	}
}

func (t *Table) saveBlindness() {
	t.config.State.Journal.Append(&journal.Blind{In: t.in(), Until: t.blindUntil})
}

// Unplace says that a process has used files unseen, which those that it has written may belong with.
func (t *Table) Unplace(pid int) {
	for _, n := range t.nodes {
		if n.Collectable() && n.Flags.IsPlain() && (n.HeldByPID(pid) || n.WasLastHeldByPID(pid) || n.Maker != nil && n.Maker.PID == pid) {
			t.config.Collector.Mark(&n.Object, gc.Unplaced)
		}
	}
}

// UnplaceAll is Unplace for a process that is not known. It keeps no segment, unless that turns plain later.
func (t *Table) UnplaceAll() {
	for _, n := range t.nodes {
		if n.Collectable() && n.IsRegular() {
			t.config.Collector.Mark(&n.Object, gc.Unplaced)
		}
	}
}

// NoteBlindnessToAll is NoteBlindness, also for the processes that have started within this tick of the clock.
func (t *Table) NoteBlindnessToAll() {
	if until := proc.TicksNow() + 1; until > t.blindUntil {
		t.blindUntil = until
		t.saveBlindness()
	}
}
