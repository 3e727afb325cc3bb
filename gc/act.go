package gc

// An engine reports facts, each of them an Act, and this file says what they
// mean. An Act that is reported late, or never, only makes the rule keep more.

// Deed says what a process did to a file.
type Deed uint8

// The deeds.
const (
	Made       Deed = iota + 1 // it made the file, or may have
	Opened                     // it opened the file
	Needed                     // it put a name in the directory, looked the FIFO up, or wrote through another's descriptor
	Sized                      // it gave the file a size while that was empty
	Mapped                     // it has the file mapped for writing
	Abandoned                  // it was killed
	Linked                     // it gave the file one more name
	Renamed                    // it gave the file another name
	Journalled                 // it made a journal for the file: see JournalOf
)

// Access says what a file was opened for.
type Access uint8

// The kinds of access.
const (
	UnknownAccess Access = iota
	ForReading
	ForWriting
	ForBoth
)

// Type is the type of a file.
type Type uint8

// The types.
const (
	Regular Type = iota
	Directory
	Socket
	FIFO
	Symlink
	Device
)

// Act is one fact about a file. What an engine does not know it leaves zero.
type Act struct {
	Deed Deed
	Type Type // of what was Made
	// ByMaker says that the process is the one that made the file.
	ByMaker bool
	// MaybeBeforeExec says that the process has exec'd, and may have acted before
	// that, as a shell's child does for a redirect.
	MaybeBeforeExec bool
	// OlderThanSight says that the process was there while files were made unseen.
	OlderThanSight bool

	Access   Access
	NoFollow bool // it opened the file with O_NOFOLLOW
	ShmOpen  bool // it is known to have called shm_open
	SemOpen  bool // or sem_open

	Name, OldName string // without their directories
	InRoot        bool   // the file is directly in the tmpfs
	// InMortalDirectory says that a FIFO's directory goes if its maker is killed,
	// and that the engine will report who has Needed the FIFO.
	InMortalDirectory bool
	Unbound           bool // nothing will tell whether a socket is in use

	Size      int64
	Untouched bool // the file takes no memory
}

// Birth returns the flags of the file that a has Made.
func (a Act) Birth() Flags {
	switch {
	case a.Type == Device, a.Unbound:
		return Special
	case a.Type == Symlink, a.Type == FIFO && !a.InMortalDirectory:
		return Dataless | Inert
	case a.Type != Regular:
		return Dataless
	case a.SemOpen:
		return Semaphore
	case a.ShmOpen:
		return FromShmOpen
	case a.Access == UnknownAccess:
		return Data | Mappable
	}
	return Creation{Read: a.Access != ForWriting, Write: a.Access != ForReading, NoFollow: a.NoFollow, InRoot: a.InRoot}.Flags()
}

// Meaning is what follows from an Act. The sets follow from that: see set.go.
type Meaning struct {
	Flags Flags // of the file from now on
	Holds bool  // the process holds the file from now on, in this Role
	Role  Role
}

// Mean returns what a means for a file that has these flags.
func (a Act) Mean(f Flags) Meaning {
	m := Meaning{Flags: a.kind(f), Holds: a.Deed == Made || a.Deed == Opened || a.Deed == Needed}
	switch {
	case a.Deed == Made:
		m.Role = Maker
	case a.Deed == Opened && a.Access != ForReading:
		m.Role = Writer
	}
	if a.OlderThanSight && m.Role.Writes() && m.Flags&Data != 0 {
		m.Flags |= Unplaced
	}
	if a.MaybeBeforeExec && a.Deed != Needed && m.Flags&Data != 0 {
		m.Role |= Unsure
	}
	return m
}

// kind returns f with the flags that tell a segment from a plain file brought up to date.
func (a Act) kind(f Flags) Flags {
	if f&(Foreign|Special|Dataless|Semaphore|FromShmOpen) != 0 {
		return f
	}
	hasOnlyASize := a.Size > 0 && a.Untouched
	switch {
	case a.Deed == Linked && a.ByMaker && f.Linked(a.OldName, a.Name, a.Size) != f:
		return f.Linked(a.OldName, a.Name, a.Size)
	case a.Deed == Journalled, a.Deed == Renamed && a.Untouched, IsDataName(a.Name):
		return f&^Mappable | Data
	case !a.ByMaker:
	case a.Deed == Sized, a.Deed == Mapped && a.InRoot, a.Deed == Abandoned && a.InRoot && hasOnlyASize:
		return f.Sized()
	}
	return f
}
