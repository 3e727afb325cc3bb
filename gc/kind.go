package gc

import (
	"path"
	"slices"
	"strings"
)

// People keep two kinds of thing in shared memory. A segment is made to be
// mapped, and is a leak once its holders are dead. A plain file is data that a
// short command often makes for a script that goes on.
//
// Every file starts out plain, with the flag Data, and the functions here say
// when it turns into a segment. SysV segments never have that flag.
//
// Neither O_WRONLY nor O_NOFOLLOW tells data from a segment: mktemp, unzip, rsync and SQLite
// open read-write. What counts is that the maker sizes the empty file.

// IsPlain reports whether a file is plain, or may be since nobody saw it made.
func (f Flags) IsPlain() bool { return f&Data != 0 || f&(Foreign|Special) == Foreign }

// passesOn reports whether holds on such an object pass to heirs.
func (f Flags) passesOn() bool { return f&(Data|Dataless) != 0 }

// MayGo reports whether a directory, socket, FIFO or symlink may be collected one day.
func (f Flags) MayGo() bool {
	return f&(Dataless|Unidentified) == Dataless && (f&Scratch != 0 || f&(MakerExited|Inert) == 0)
}

// dataSuffixes end the names of formats that are read again after their writer has gone.
var dataSuffixes = []string{
	".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".gguf", ".onnx", ".pkl", ".pickle", ".mat",
	".db", ".db3", ".sqlite", ".sqlite3", ".duckdb", ".wal", ".mdb", ".lmdb", ".ldb", ".sst", ".rdb", ".aof", ".rrd",
	".h5", ".hdf5", ".hdf", ".nc", ".fits", ".arrow", ".feather", ".parquet", ".orc", ".avro", ".tfrecord",
	".csv", ".tsv", ".json", ".jsonl", ".txt", ".log", ".tar", ".zip", ".gz", ".xz", ".zst", ".iso", ".qcow2",
	".dat", ".bin", ".raw", ".mmap", ".memmap", ".img", ".idx",
}

// IsDataName reports whether a name ends in a data format's suffix, or is that of
// a journal. Such a file is plain however it was made.
func IsDataName(name string) bool {
	name, isIndex := strings.CutSuffix(name, "-shm") // which many segments end in, too
	if !isIndex && JournalOf(name) != "" {
		return true
	}
	suffix := path.Ext(name)
	return suffix != "" && slices.Contains(dataSuffixes, strings.ToLower(suffix))
}

// dataStarts begin the formats whose writers may size an empty file and map it, as if it were a segment.
var dataStarts = []string{"SQLite format 3\x00", "\x7fELF", "\x93NUMPY", "\x89HDF"}

// StartLength is how much of a file ByContents needs.
const StartLength = 16

// ByContents returns the flags that a file gains by how it starts. A segment that
// turns out to be data is kept, since nobody has noted what belongs with it.
func (f Flags) ByContents(start func() []byte) Flags {
	if f&(Data|Foreign|Semaphore|FromShmOpen|Scratch) != 0 {
		return 0
	}
	if text := string(start()); slices.ContainsFunc(dataStarts, func(known string) bool { return strings.HasPrefix(text, known) }) {
		return Data | Unplaced
	}
	return 0
}

// JournalSuffixes returns what the names of a database's journals add to its own.
func JournalSuffixes() [2]string { return [...]string{"-wal", "-journal"} }

// JournalOf returns the name of the database whose journal has this name, or "".
func JournalOf(name string) string {
	for _, suffix := range JournalSuffixes() {
		if database, ok := strings.CutSuffix(name, suffix); ok {
			return database
		}
	}
	return ""
}

// CompanionOf is JournalOf, and also knows the index of a write-ahead log.
func CompanionOf(name string) string {
	if database, ok := strings.CutSuffix(name, "-shm"); ok {
		return database
	}
	return JournalOf(name)
}

// Creation is how a file was opened when it was made.
type Creation struct {
	Read, Write bool
	NoFollow    bool // with O_NOFOLLOW, as by shm_open
	InRoot      bool // directly in the mount
}

// Flags returns the flags of a new file.
func (c Creation) Flags() Flags {
	switch {
	case c.Write && !c.Read:
		return Data | WriteOnly
	case c.Write && (c.InRoot || c.NoFollow):
		return Data | Mappable
	}
	return Data
}

// Sized returns a file's flags after its maker has given it a size while it was empty.
func (f Flags) Sized() Flags {
	if f&Mappable != 0 {
		return f &^ (Data | Mappable)
	}
	return f
}

// Mapped returns a file's flags after its maker was seen to have it mapped for
// writing. That is for an engine that does not see how a file is made.
func (f Flags) Mapped() Flags { return f &^ (Data | Mappable) }

// RenamedUntouched returns a file's flags after its maker has renamed it while it
// took no memory. Nobody publishes a segment that they have not set up, but that
// is how rsync --sparse finishes a file of zeros.
func (f Flags) RenamedUntouched() Flags { return f | Data }

// Linked returns a file's flags after its maker has linked it from one name to
// another. That is how sem_open puts a semaphore in place: glibc under a name
// that starts with "sem.", and musl from one like "tmp-123".
func (f Flags) Linked(from, to string, size int64) Flags {
	fromMusl, _ := path.Match("tmp-[0-9]*", from)
	sizeOfSemaphore := size == 32 || size == 16
	if f&WriteOnly == 0 && sizeOfSemaphore && (strings.HasPrefix(to, "sem.") || fromMusl) {
		return f&^(Data|Mappable) | Semaphore
	}
	return f
}

// MayBeLocked reports whether a file is a semaphore whose last holder was killed,
// perhaps before it could post. Whoever opens such an orphan is better off without it.
func (f Flags) MayBeLocked() bool { return f&Semaphore != 0 && f&Crashed != 0 }
