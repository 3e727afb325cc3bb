package control

import (
	"time"
	"unicode/utf8"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
)

// Kinds of object. Only an Event has the last two: in an Entry every name on the
// tmpfs is a KindFile, and its Type tells more.
const (
	KindFile      = "file"
	KindSysV      = "sysv"
	KindDirectory = "directory"
	KindSocket    = "socket"
)

// Classes of object.
const (
	ClassSegment = "segment" // made to be mapped
	ClassPlain   = "plain"   // any other regular file
)

// Engines.
const (
	EngineFUSE  = "fuse"
	EngineWatch = "watch"
)

// States of an object.
const (
	StateHeld   = "held"   // a holder lives, or the kernel says it is in use
	StateOrphan = "orphan" // only waiting out its grace
	StateKept   = "kept"   // exempt, whoever dies
)

// Types of event.
const (
	EventCollect    = "collect"     // removed after its grace
	EventReclaim    = "reclaim"     // removed early, for its name or its space
	EventForgive    = "forgive"     // an unlink of a name already gone succeeded
	EventUnlinkHeld = "unlink_held" // removed by a program while another process held it
	EventRefuse     = "refuse"      // guard refused to unlink a file that another process holds
	EventReopen     = "reopen"      // opened after a dry run said that it would have gone
	EventSweep      = "sweep"       // removed at the request of shmgc sweep
	EventLost       = "lost"        // Lost events left the history before they were read
)

// Name is a path below the mount, or "sysv:ID". Every string in this package
// is valid UTF-8; a name that was not also comes as its exact bytes.
type Name struct {
	Name string `json:"name"`
	Raw  []byte `json:"name_base64,omitempty"`
}

// NameOf returns the Name of any bytes.
func NameOf(s string) Name {
	if utf8.ValidString(s) {
		return Name{Name: s}
	}
	return Name{Name: text.Valid(s), Raw: []byte(s)}
}

// Exact returns the bytes that NameOf was given.
func (n Name) Exact() string {
	if n.Raw != nil {
		return string(n.Raw)
	}
	return n.Name
}

// TimeOf returns a file's time as far as JSON can carry it: up to the year 9999.
func TimeOf(sec, nsec int64) time.Time {
	const lastSecond = 253402300799
	return time.Unix(min(max(sec, 0), lastSecond), nsec).UTC()
}

// Process describes a holder or a maker. A cgroup that holds has PID 0.
type Process struct {
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	UID    uint32 `json:"uid"`
	Cgroup string `json:"cgroup,omitempty"`
	// Ended is "exit N" or "signal SIGNAME", where the kernel told.
	Ended string `json:"ended,omitempty"`
	// Inherited says of a holder that another's hold has passed to it.
	Inherited bool `json:"inherited,omitempty"`
}

// Entry is one file or segment. Holders and Maker are filled in only for root
// and the owner.
type Entry struct {
	Kind string `json:"kind"`
	Name
	// Type is "regular", "directory", "symlink", "socket", "fifo", "device" or "segment".
	Type      string    `json:"type"`
	Size      int64     `json:"size"`
	Allocated int64     `json:"allocated"` // bytes of memory; for a segment, its size
	UID       uint32    `json:"uid"`
	Modified  time.Time `json:"modified"`
	State     string    `json:"state"`
	Reason    string    `json:"reason"`
	Holders   []Process `json:"holders"` // the first MaxHoldersShown
	Holding   int       `json:"holder_count"`
	Maker     *Process  `json:"maker,omitempty"`
	Key       string    `json:"key,omitempty"`           // of a segment, as ipcs prints it
	Namespace uint64    `json:"ipc_namespace,omitempty"` // of a segment: the inode of /proc/PID/ns/ipc
	// Class is empty for what is not a regular file or a segment, or was made unseen.
	Class string   `json:"class,omitempty"`
	Heir  *Process `json:"heir,omitempty"` // to which a hold passed last
	place.Place
	// Set is there for a plain file that goes only together with others.
	Set     *Set `json:"set,omitempty"`
	Scratch bool `json:"scratch,omitempty"`
	// Expires is when expire= lets it go, unless it is used before.
	Expires time.Time `json:"expires,omitzero"`
}

// Set describes plain files that go together or not at all.
type Set struct {
	Files int `json:"files"`
	// KeptBy is, in an Entry, one of the others that stays. It is left out if it is another user's.
	KeptBy *Name `json:"kept_by,omitempty"`
	// Oldest is, in an Event, the one by which all that went together can be told.
	Oldest *Name `json:"oldest,omitempty"`
}

// MaxHoldersShown bounds Entry.Holders, so that any entry fits in one reply.
const MaxHoldersShown = 128

// Event is one thing that the daemon did or saw.
type Event struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Type string    `json:"event"`
	Kind string    `json:"kind"`
	Name
	Size       int64    `json:"size"`
	Allocated  int64    `json:"allocated"`
	UID        uint32   `json:"uid"` // the owner
	Maker      *Process `json:"maker,omitempty"`
	LastHolder *Process `json:"last_holder,omitempty"` // for unlink_held and refuse, one that still lives
	By         *Process `json:"by,omitempty"`          // who unlinked, reclaimed, reopened, swept or was refused
	DryRun     bool     `json:"dry_run,omitempty"`     // reported only: nothing was removed
	Lost       uint64   `json:"lost,omitempty"`
	Class      string   `json:"class,omitempty"`
	Heir       *Process `json:"heir,omitempty"`
	Set        *Set     `json:"set,omitempty"` // that it went with
	Scratch    bool     `json:"scratch,omitempty"`
	Expired    bool     `json:"expired,omitempty"` // only expire= let it go
	place.Place
}

// Usage counts objects and the memory they take.
type Usage struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

// Add counts one object.
func (u *Usage) Add(bytes int64) { u.Count, u.Bytes = u.Count+1, u.Bytes+bytes }

// Plus returns the sum of both.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Count + v.Count, u.Bytes + v.Bytes} }

// ByState splits a Usage by state.
type ByState struct {
	Held   Usage `json:"held"`
	Orphan Usage `json:"orphan"`
	Kept   Usage `json:"kept"`
}

// Add counts one object.
func (b *ByState) Add(state string, bytes int64) {
	u := &b.Kept
	switch state {
	case StateHeld:
		u = &b.Held
	case StateOrphan:
		u = &b.Orphan
	}
	u.Add(bytes)
}

// Merge counts the objects of another.
func (b *ByState) Merge(other ByState) {
	*b = ByState{b.Held.Plus(other.Held), b.Orphan.Plus(other.Orphan), b.Kept.Plus(other.Kept)}
}

// Sum counts the objects of every state.
func (b ByState) Sum() Usage { return b.Held.Plus(b.Orphan).Plus(b.Kept) }

// Tmpfs describes one of those that shmgc watch --all has.
type Tmpfs struct {
	place.Place
	Size     int64   `json:"size"`
	Free     int64   `json:"free"`
	Files    ByState `json:"files"`
	OptedOut bool    `json:"opted_out"`
	// Options are those of the rule that are in force there: the node's, and on top of them the Wishes.
	Options string `json:"options"`
	DryRun  bool   `json:"dry_run"`
	Wishes  []Wish `json:"wishes,omitempty"`
	// Totals count since it was found, and include the segments of its container.
	Totals Totals `json:"totals"`
	// Containers are the names of those that share a pod's tmpfs.
	Containers []string `json:"containers,omitempty"`
	// Segments are those of its container. They are counted for the commands, and not for a scrape.
	Segments ByState `json:"segments"`
	// FilesByUser stays in the daemon.
	FilesByUser ByUser `json:"-"`
}

// Wish is what a container has asked for its tmpfs.
type Wish struct {
	From  string `json:"from"` // such as "the annotation shmgc/watch"
	Value string `json:"value"`
}

// Unwatched is a /dev/shm that shmgc watch --all has seen, and where it collects nothing.
type Unwatched struct {
	place.Place
	Reason string `json:"reason"` // one of UnwatchedReasons
	Detail string `json:"detail"` // the same for people
}

// Why a tmpfs is Unwatched.
const (
	ReasonOptedOut      = "opted_out"
	ReasonNotOptedIn    = "not_opted_in"   // under opt_in
	ReasonPolicyUnknown = "policy_unknown" // until its runtime answers
	ReasonEnvironment   = "environment"    // which cannot be read, and may opt out
	ReasonOtherPurpose  = "other_purpose"  // it is more than a /dev/shm
	ReasonNotSelected   = "not_selected"   // by only= and except=
	ReasonServed        = "served"         // by another daemon
	ReasonFailed        = "failed"         // it cannot be reached, or the kernel refuses
)

// UnwatchedReasons are all of those.
var UnwatchedReasons = []string{
	ReasonOptedOut, ReasonNotOptedIn, ReasonPolicyUnknown, ReasonEnvironment, ReasonOtherPurpose, ReasonNotSelected, ReasonServed, ReasonFailed,
}

// Totals count events since the daemon started. Bytes are allocated bytes.
type Totals struct {
	CollectedFiles       Usage `json:"collected_files"`    // reclaims included
	CollectedSegments    Usage `json:"collected_segments"` // reclaims included
	Reclaimed            Usage `json:"reclaimed"`
	WouldCollect         Usage `json:"would_collect"` // under dry_run
	Forgiven             int64 `json:"forgiven_unlinks"`
	UnlinkedWhileHeld    int64 `json:"unlinked_while_held"`
	Refused              int64 `json:"refused_unlinks"` // by guard
	CollectedDirectories int64 `json:"collected_directories"`
	CollectedSockets     int64 `json:"collected_sockets"` // reclaims included
	Reopened             int64 `json:"reopened"`          // opens of what dry_run had reported
	Swept                Usage `json:"swept"`             // removed at the request of shmgc sweep
}

// Merge counts the events of another.
func (t *Totals) Merge(other Totals) {
	t.CollectedFiles = t.CollectedFiles.Plus(other.CollectedFiles)
	t.CollectedSegments = t.CollectedSegments.Plus(other.CollectedSegments)
	t.Reclaimed = t.Reclaimed.Plus(other.Reclaimed)
	t.WouldCollect = t.WouldCollect.Plus(other.WouldCollect)
	t.Forgiven += other.Forgiven
	t.UnlinkedWhileHeld += other.UnlinkedWhileHeld
	t.Refused += other.Refused
	t.CollectedDirectories += other.CollectedDirectories
	t.CollectedSockets += other.CollectedSockets
	t.Reopened += other.Reopened
	t.Swept = t.Swept.Plus(other.Swept)
}

// Leaker sums what was collected, or would have been, after one user's program in one workload.
type Leaker struct {
	Comm string `json:"comm"`
	UID  uint32 `json:"uid"`
	Usage
	place.Place // without a Tmpfs
}

// Status describes a mount or a watcher.
type Status struct {
	Version        string    `json:"version"` // of the worker
	SupervisorPID  int       `json:"supervisor_pid"`
	WorkerPID      int       `json:"worker_pid"`
	WorkerRestarts int       `json:"worker_restarts"`
	Mounted        time.Time `json:"mounted"`
	Passthrough    bool      `json:"passthrough"`
	Store          string    `json:"store"` // "covered", "private" or "watched"
	Options        string    `json:"options"`
	DryRun         bool      `json:"dry_run"`
	Size           int64     `json:"size"` // of the store; 0 if unlimited
	Free           int64     `json:"free"` // orphans not included
	Files          ByState   `json:"files"`
	Segments       ByState   `json:"segments"`
	Holders        int       `json:"holders"` // processes and cgroups being watched
	Totals         Totals    `json:"totals"`
	Leakers        []Leaker  `json:"leakers"` // most bytes first; a user sees only their own
	// Requests counts the FUSE requests that this worker has served, by name.
	Requests    map[string]uint64 `json:"requests"`
	Goroutines  int               `json:"goroutines"`
	Warnings    []string          `json:"warnings"`
	StoreDevice uint64            `json:"store_device"` // as in st_dev
	// ExitStatusFrom is where the daemon learns how a process ended: "pidfd",
	// "connector", or "none" if it can tell only of one that is not reaped yet.
	ExitStatusFrom string `json:"exit_status_from"`
	Engine         string `json:"engine"` // an earlier release leaves it empty, and is a mount
	// Lingering says that the daemon was stopped. It serves only those who still
	// have the mount, and collects nothing.
	Lingering bool `json:"lingering,omitempty"`
	// UntrackedSegments are the SysV segments that nobody tracks.
	UntrackedSegments Usage `json:"untracked_segments"`
	// Users take the most memory now, most bytes first. A user sees only their own.
	Users []User `json:"users"`
	// FilesByUser stays in the daemon.
	FilesByUser ByUser `json:"-"`

	// Only a watcher has the rest.

	All         bool    `json:"all,omitempty"`          // it is shmgc watch --all
	ProcessFeed bool    `json:"process_feed,omitempty"` // it hears of every fork, exec and exit
	Watched     []Tmpfs `json:"watched,omitempty"`
	// Unwatched also has those of Watched where nothing is collected.
	Unwatched []Unwatched `json:"unwatched,omitempty"`
	// DryRuns counts each tmpfs that has asked for a dry run, while DryRun is false.
	DryRuns int `json:"dry_run_tmpfs,omitempty"`
	// Where has the globs that the status is narrowed to. That is done only for root, and not by an earlier release.
	Where Where `json:"where,omitempty"`
}

// UnknownEndCost says what it means that a daemon learns exit statuses from "none".
const UnknownEndCost = "A crash mostly counts as an exit: its plain files stay until their session ends, " +
	"a semaphore that it locked is not reclaimed, its directories and sockets stay, and collect=crashed keeps what it leaves."

// NoFeedCost says what it means that a watcher has no process feed.
const NoFeedCost = "A file is kept if a process that used it was gone before the daemon could look."

// Page is one reply to a listing. Next is the cursor to ask with, unless Done.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  uint64 `json:"next"`
	Done  bool   `json:"done"`
}
