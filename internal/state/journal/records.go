package journal

import "shmgc/internal/base/place"

// Version is the format of the records from firstVersioned on. A change to any
// of them, or to their meaning, needs a new Version and a reader for the old.
//
// Version 2 added Starter, Site, Workers, and the fields that are read only from that version on.
// Version 3 added Pin, HoldEnded and Bound, and holds on directories and sockets.
// Version 4 added Joined, Condemned, Blind, Speaker, the roles beyond Heir, and the fields that are read only from that version on.
const Version = 4

// Record is one of the structs in this file. Its fields method names each field
// once, in the order in which it is both written and read.
type Record interface {
	kind() kind
	fields(c *codec)
}

// kind is the first byte of a record. The numbers are saved, and never change.
type kind uint8

// KindOf returns a number that the records of one type share.
func KindOf(r Record) uint8 { return uint8(r.kind()) }

// firstVersioned is the first kind that belongs to a Version. The kinds below it
// are frozen: they are read whatever the version, and hold what the kernel has
// been promised and what the operator has asked for.
const firstVersioned kind = 16

func (*format) kind() kind      { return 1 }
func (*Options) kind() kind     { return 2 }
func (*Backing) kind() kind     { return 3 }
func (*Opened) kind() kind      { return 4 }
func (*Released) kind() kind    { return 5 }
func (*Issued) kind() kind      { return 6 }
func (*Node) kind() kind        { return 16 }
func (*NodeGone) kind() kind    { return 17 }
func (*Name) kind() kind        { return 18 }
func (*NameGone) kind() kind    { return 19 }
func (*Exchange) kind() kind    { return 20 }
func (*Site) kind() kind        { return 21 }
func (*Workers) kind() kind     { return 22 }
func (*Bound) kind() kind       { return 23 }
func (*Blind) kind() kind       { return 24 }
func (*Joined) kind() kind      { return 25 }
func (*Condemned) kind() kind   { return 26 }
func (*Speaker) kind() kind     { return 27 }
func (*Holder) kind() kind      { return 32 }
func (*Object) kind() kind      { return 33 }
func (*ObjectGone) kind() kind  { return 34 }
func (*Hold) kind() kind        { return 35 }
func (*Died) kind() kind        { return 36 }
func (*Removed) kind() kind     { return 37 }
func (*Revived) kind() kind     { return 38 }
func (*Event) kind() kind       { return 39 }
func (*Totals) kind() kind      { return 40 }
func (*Warning) kind() kind     { return 41 }
func (*Starter) kind() kind     { return 42 }
func (*Pin) kind() kind         { return 43 }
func (*HoldEnded) kind() kind   { return 44 }
func (*Segment) kind() kind     { return 48 }
func (*SegmentGone) kind() kind { return 49 }

// blanks returns an empty record of each kind.
func blanks() []Record {
	return []Record{
		&format{}, &Options{}, &Backing{}, &Opened{}, &Released{}, &Issued{},
		&Node{}, &NodeGone{}, &Name{}, &NameGone{}, &Exchange{}, &Site{}, &Workers{}, &Bound{}, &Blind{}, &Speaker{},
		&Holder{}, &Object{}, &ObjectGone{}, &Hold{}, &Died{}, &Starter{}, &Pin{}, &HoldEnded{}, &Joined{}, &Condemned{},
		&Removed{}, &Revived{}, &Event{}, &Totals{}, &Warning{}, &Tally{}, &Counted{},
		&Segment{}, &SegmentGone{},
	}
}

// format is the first record of every log.
type format struct{ Version int }

func (r *format) fields(c *codec) { number(c, &r.Version) }

// Options are the mount options in force.
type Options struct{ Text string }

func (r *Options) fields(c *codec) { text(c, &r.Text) }

// Backing is a node's passthrough registration, or with ID 0 the end of it.
type Backing struct {
	Node uint64
	ID   int32
}

func (r *Backing) fields(c *codec) {
	number(c, &r.Node)
	number(c, &r.ID)
}

// Opened is a file handle that the kernel was given.
type Opened struct{ Node, Handle uint64 }

func (r *Opened) fields(c *codec) {
	number(c, &r.Node)
	number(c, &r.Handle)
}

// Released ends an Opened.
type Released struct{ Handle uint64 }

func (r *Released) fields(c *codec) { number(c, &r.Handle) }

// Issued is the last backing id that the kernel gave.
type Issued struct{ ID int32 }

func (r *Issued) fields(c *codec) { number(c, &r.ID) }

// OfStore is a record about the files of one tmpfs.
type OfStore interface {
	// Store returns the Source of its Site, or 0 for a mount's store.
	Store() uint64
}

// In implements OfStore.
type In struct{ Source uint64 }

// Store implements OfStore.
func (r In) Store() uint64 { return r.Source }

func (r *In) source(c *codec) {
	if c.version >= 2 {
		number(c, &r.Source)
	}
}

// Site is a watched tmpfs, or with Gone the end of one.
type Site struct {
	Source, Filesystem, Device uint64
	Group                      uint32
	Name, Cgroup               string
	LastUnseen                 uint64
	OptedOut, Gone             bool
	// Tenant says who has it, and Terms what they have asked for. Each is JSON, or empty.
	Tenant, Terms string
}

func (r *Site) fields(c *codec) {
	number(c, &r.Source)
	number(c, &r.Filesystem)
	number(c, &r.Device)
	number(c, &r.Group)
	text(c, &r.Name)
	number(c, &r.LastUnseen)
	flag(c, &r.OptedOut)
	flag(c, &r.Gone)
	if c.version >= 4 {
		text(c, &r.Cgroup)
		text(c, &r.Tenant)
		text(c, &r.Terms)
	}
}

// Speaker is the first process of a container, whose environment was read while it ran Program.
type Speaker struct {
	PID     int
	Start   uint64 // clock ticks after boot
	Program string
}

func (r *Speaker) fields(c *codec) {
	number(c, &r.PID)
	number(c, &r.Start)
	text(c, &r.Program)
}

// Workers are the pids of a watcher's latest workers.
type Workers struct{ PIDs [4]int }

func (r *Workers) fields(c *codec) {
	for i := range r.PIDs {
		number(c, &r.PIDs[i])
	}
}

// Node is an inode of the store.
type Node struct {
	In
	ID       uint64
	Type     uint16 // the S_IFMT bits
	Unlinked bool
}

func (r *Node) fields(c *codec) {
	number(c, &r.ID)
	number(c, &r.Type)
	flag(c, &r.Unlinked)
	r.source(c)
}

// NodeGone ends a Node.
type NodeGone struct {
	In
	ID uint64
}

func (r *NodeGone) fields(c *codec) {
	number(c, &r.ID)
	r.source(c)
}

// Name is a name of a node in a directory.
type Name struct {
	In
	Node, Dir uint64
	Base      string
}

func (r *Name) fields(c *codec) {
	number(c, &r.Node)
	number(c, &r.Dir)
	text(c, &r.Base)
	r.source(c)
}

// NameGone ends a Name.
type NameGone struct {
	In
	Dir  uint64
	Base string
}

func (r *NameGone) fields(c *codec) {
	number(c, &r.Dir)
	text(c, &r.Base)
	r.source(c)
}

// Bound is the inode number of the socket that was bound to a node.
type Bound struct {
	In
	Node, Socket uint64
}

func (r *Bound) fields(c *codec) {
	number(c, &r.Node)
	number(c, &r.Socket)
	r.source(c)
}

// Blind says until when files may have been made unseen, in clock ticks after boot.
type Blind struct {
	In
	Until uint64
}

func (r *Blind) fields(c *codec) {
	number(c, &r.Until)
	r.source(c)
}

// Exchange is the last RENAME_EXCHANGE request that was carried out.
type Exchange struct{ Request uint64 }

func (r *Exchange) fields(c *codec) { number(c, &r.Request) }

// Holder describes a process or a cgroup. Later records refer to it by Key, and
// to nobody by 0.
type Holder struct {
	Key          uint64
	PID          int
	UID          uint32
	Comm, Cgroup string
	Ended        uint32 // wait status + 1, or 0
}

func (r *Holder) fields(c *codec) {
	number(c, &r.Key)
	number(c, &r.PID)
	number(c, &r.UID)
	text(c, &r.Comm)
	text(c, &r.Cgroup)
	number(c, &r.Ended)
}

// Ref names an object: the source that it comes from, and its key there.
type Ref struct{ Source, Key uint64 }

func (r *Ref) fields(c *codec) {
	number(c, &r.Source)
	number(c, &r.Key)
}

// Object is a file or a segment that is tracked.
type Object struct {
	Ref               Ref
	Flags             uint32
	Maker, Last, Heir uint64 // holders
	Used              int64  // nanoseconds of CLOCK_MONOTONIC
}

func (r *Object) fields(c *codec) {
	r.Ref.fields(c)
	number(c, &r.Flags)
	number(c, &r.Maker)
	number(c, &r.Last)
	if c.version >= 2 {
		number(c, &r.Heir)
	}
	if c.version >= 4 {
		number(c, &r.Used)
	}
}

// Joined puts two objects of one source in one set. A Hold does that by itself.
type Joined struct {
	Ref  Ref
	With uint64
}

func (r *Joined) fields(c *codec) {
	r.Ref.fields(c)
	number(c, &r.With)
}

// Condemned says that it was decided to remove these objects, which are a set.
type Condemned struct {
	Source uint64
	Keys   []uint64
}

func (r *Condemned) fields(c *codec) {
	number(c, &r.Source)
	numbers(c, &r.Keys)
}

// ObjectGone ends an Object.
type ObjectGone struct{ Ref Ref }

func (r *ObjectGone) fields(c *codec) { r.Ref.fields(c) }

// Hold says that a holder holds an object, and so that it is alive.
type Hold struct {
	Ref    Ref
	Holder uint64
	Role   uint8
}

func (r *Hold) fields(c *codec) {
	r.Ref.fields(c)
	number(c, &r.Holder)
	if c.version >= 2 {
		number(c, &r.Role)
	}
}

// HoldEnded ends a Hold whose holder lives on.
type HoldEnded struct {
	Ref    Ref
	Holder uint64
}

func (r *HoldEnded) fields(c *codec) {
	r.Ref.fields(c)
	number(c, &r.Holder)
}

// Pin says that an object is pinned until a process dies, and so that this is alive.
type Pin struct {
	Ref    Ref
	Holder uint64
}

func (r *Pin) fields(c *codec) {
	r.Ref.fields(c)
	number(c, &r.Holder)
}

// Starter says which process started another, and so that both are alive. It is
// 0 if there is none, or if it is Hidden.
type Starter struct {
	Holder, Starter uint64
	Hidden          bool
}

func (r *Starter) fields(c *codec) {
	number(c, &r.Holder)
	number(c, &r.Starter)
	flag(c, &r.Hidden)
}

// Died ends all of a holder's holds, or passes them on as the rule says.
type Died struct {
	Holder uint64
	Ended  uint32 // wait status + 1, or 0
}

func (r *Died) fields(c *codec) {
	number(c, &r.Holder)
	number(c, &r.Ended)
}

// Removed is a name whose unlink is forgiven.
type Removed struct {
	Name        uint64 // a hash
	At          int64  // nanoseconds of CLOCK_MONOTONIC
	Owner       uint32
	Size        int64
	Maker, Last uint64 // holders
	// Only a directory has these: its node, and who could search it.
	Dir         uint64
	Mode, Group uint32
}

func (r *Removed) fields(c *codec) {
	number(c, &r.Name)
	number(c, &r.At)
	number(c, &r.Owner)
	number(c, &r.Size)
	number(c, &r.Maker)
	number(c, &r.Last)
	if c.version >= 2 {
		number(c, &r.Dir)
		number(c, &r.Mode)
		number(c, &r.Group)
	}
}

// Revived ends a Removed.
type Revived struct{ Name uint64 }

func (r *Revived) fields(c *codec) { number(c, &r.Name) }

// Event is a line of shmgc events.
type Event struct {
	Seq              uint64
	At               int64 // nanoseconds since 1970
	Type, Kind, Name string
	Size, Allocated  int64
	Owner            uint32
	DryRun           bool
	Maker, Last, By  uint64 // holders
	Class            string
	place.Place
	Heir             uint64 // a holder
	SetFiles         int
	SetOldest        string
	Scratch, Expired bool
}

func (r *Event) fields(c *codec) {
	number(c, &r.Seq)
	number(c, &r.At)
	text(c, &r.Type)
	text(c, &r.Kind)
	text(c, &r.Name)
	number(c, &r.Size)
	number(c, &r.Allocated)
	number(c, &r.Owner)
	flag(c, &r.DryRun)
	number(c, &r.Maker)
	number(c, &r.Last)
	number(c, &r.By)
	if c.version >= 2 {
		text(c, &r.Class)
		number(c, &r.Heir)
		text(c, &r.Where)
	}
	if c.version >= 4 {
		number(c, &r.SetFiles)
		text(c, &r.SetOldest)
		flag(c, &r.Scratch)
		flag(c, &r.Expired)
		text(c, &r.Tmpfs)
		workload(c, &r.Workload)
	}
}

func workload(c *codec, w *place.Workload) {
	for _, name := range []*string{&w.Namespace, &w.Pod, &w.Container, &w.Unit, &w.Job} {
		text(c, name)
	}
}

// Totals replaces the sums that the events before it have added up to.
type Totals struct{ JSON string }

func (r *Totals) fields(c *codec) { text(c, &r.JSON) }

// Warning is a lasting problem that shmgc status shows.
type Warning struct{ Text string }

func (r *Warning) fields(c *codec) { text(c, &r.Text) }

// Segment is a SysV segment, or a shmget that is under way.
type Segment struct {
	Serial, Namespace uint64
	Payer, Thread     uint32
	IDPlusOne         int
	Key               uint32
	Size              uint64
	CreatorPID        int32
	Changed           int64
	CreatorUID        uint32
	UID, GID, Mode    uint32
	Adopted           int32
}

func (r *Segment) fields(c *codec) {
	number(c, &r.Serial)
	number(c, &r.Namespace)
	number(c, &r.Payer)
	number(c, &r.Thread)
	number(c, &r.IDPlusOne)
	number(c, &r.Key)
	number(c, &r.Size)
	number(c, &r.CreatorPID)
	number(c, &r.Changed)
	number(c, &r.CreatorUID)
	number(c, &r.UID)
	number(c, &r.GID)
	number(c, &r.Mode)
	number(c, &r.Adopted)
}

// SegmentGone ends a Segment.
type SegmentGone struct{ Serial uint64 }

func (r *SegmentGone) fields(c *codec) { number(c, &r.Serial) }
